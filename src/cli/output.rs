//! Output helpers that several commands share.

use std::io::{self, Write};
use std::path::Path;
use std::{array, fs, iter};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;

use super::truncate::truncate_message;
use crate::wire::Millis;

/// Prints one `ok` or `FAIL` line per named result, and fails if any result is an error.
/// `plural_noun` names the items in that error.
pub fn print_check_results<'a>(
    plural_noun: &str,
    results: impl IntoIterator<Item = (&'a str, Result<String>)>,
) -> Result<()> {
    let mut failure_count = 0;
    for (name, result) in results {
        failure_count += usize::from(result.is_err());
        match result {
            Ok(summary) => writeln!(io::stdout(), "ok    {name} {summary}")?,
            Err(error) => {
                let line = format!("FAIL  {name}: {error:#}");
                writeln!(io::stdout(), "{}", truncate_message(&line))?;
            }
        }
    }
    ensure!(failure_count == 0, "{failure_count} of the {plural_noun} failed");
    Ok(())
}

/// Writes each of `values` as one line of JSON, and flushes `output`.
pub fn write_json_lines(
    values: impl IntoIterator<Item: Serialize>,
    mut output: impl Write,
) -> io::Result<()> {
    for value in values {
        serde_json::to_writer(&mut output, &value)?;
        output.write_all(b"\n")?;
    }
    output.flush()
}

/// Prints left-aligned columns. Control characters are escaped, since a cell may come from a feed.
pub fn print_table<const N: usize>(
    titles: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let escape_cell = |cell: String| cell.escape_debug().to_string();
    let rows = rows.into_iter().map(|row| row.map(escape_cell));
    let rows = iter::once(titles.map(String::from)).chain(rows).collect_vec();
    let measure_column = |index: usize| rows.iter().map(|row| row[index].chars().count()).max();
    let widths: [usize; N] = array::from_fn(|index| measure_column(index).unwrap_or(0));
    let mut stdout = io::stdout().lock();
    for row in &rows {
        let line = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).join("  ");
        writeln!(stdout, "{}", line.trim_end())?;
    }
    Ok(())
}

/// Formats `time_ms` as RFC 3339 in UTC, to the second.
pub fn format_time(time_ms: Millis) -> String {
    Timestamp::from_millisecond(time_ms).map_or(time_ms.to_string(), |time| format!("{time:.0}"))
}

pub fn write_file(path: &Path, contents: &str) -> Result<()> {
    fs::write(path, contents).with_context(|| format!("cannot write {}", path.display()))
}
