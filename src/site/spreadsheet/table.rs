//! Opens a CSV file, detects its header and dialect, and iterates over its rows.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use csv::{ReaderBuilder, StringRecord, Terminator};
use encoding_rs_io::DecodeReaderBytes;
use flate2::read::MultiGzDecoder;

use super::columns::{ColumnMap, CsvOptions};
use super::limits::{LimitedReader, MAX_COLUMNS, MAX_ROW_BYTES, MAX_ROWS};
use super::row::Row;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// Titles and blank lines may precede the header.
const MAX_HEADER_LINE_NUMBER: u64 = 20;

pub struct CsvTable {
    pub columns: ColumnMap,
    header_line_number: u64,
    terminator: u8,
    /// Starts at the header row.
    reader: csv::Reader<LimitedReader<Box<dyn Read>>>,
}

impl CsvTable {
    /// Returns `None` if `is_header` accepts none of the first lines, with any delimiter.
    pub fn open(
        path: &Path,
        options: &CsvOptions,
        is_header: impl Fn(&ColumnMap) -> bool,
    ) -> Result<Option<Self>> {
        let mut text = open_text(path)?;
        for header_line_number in 1..=MAX_HEADER_LINE_NUMBER {
            let mut line = Vec::new();
            text.by_ref().take(MAX_ROW_BYTES).read_until(b'\n', &mut line)?;
            let terminator = if line.trim_ascii_end().contains(&b'\r') { b'\r' } else { b'\n' };
            for delimiter in DELIMITERS {
                let mut records =
                    build_csv_reader(delimiter, terminator, &*line).into_byte_records();
                let Some(record) = records.next() else { continue };
                let cells = StringRecord::from_byte_record_lossy(record?);
                ensure!(
                    cells.len() <= MAX_COLUMNS,
                    "line {header_line_number} has more than {MAX_COLUMNS} columns"
                );
                let headers = cells.iter().map(|cell| cell.trim().into()).collect();
                let columns = ColumnMap::new(headers, options);
                if is_header(&columns) {
                    let input: Box<dyn Read> =
                        Box::new(Cursor::new(line).chain(text).chain(&b"\n"[..]));
                    let reader = build_csv_reader(delimiter, terminator, LimitedReader::new(input));
                    return Ok(Some(Self { columns, header_line_number, terminator, reader }));
                }
            }
        }
        Ok(None)
    }

    /// Calls `visit` for each non-blank row after the header. Adds the line number to any error.
    pub fn for_each_row(mut self, mut visit: impl FnMut(Row<'_>) -> Result<()>) -> Result<()> {
        let mut cells = StringRecord::new();
        let mut header = None;
        loop {
            self.reader.get_mut().start_row();
            let result = self.reader.read_record(&mut cells);
            let line_number = self.header_line_number + self.count_lines_read() - 1;
            match result {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                Err(error) if error.is_io_error() => return Err(error.into()),
                Err(_) => bail!("line {line_number} is not UTF-8; save the file as \"CSV UTF-8\""),
            }
            let row_count = self.reader.position().record() - 1;
            ensure!(row_count <= MAX_ROWS, "the file has more than {MAX_ROWS} rows");
            // Concatenated files repeat their header.
            let is_header = *header.get_or_insert_with(|| cells.clone()) == cells;
            if is_header || cells.iter().all(is_blank) {
                continue;
            }
            self.validate_cell_count(&cells)
                .and_then(|()| visit(Row { cells: &cells, columns: &self.columns, line_number }))
                .with_context(|| format!("line {line_number}"))?;
        }
    }

    /// Counts from the header. `csv` counts only line feeds, so with CR terminators this counts
    /// records instead.
    fn count_lines_read(&self) -> u64 {
        let position = self.reader.position();
        if self.terminator == b'\n' { position.line() - 1 } else { position.record() }
    }

    /// A row must reach the last named column, and any cells beyond the header must be blank.
    fn validate_cell_count(&self, cells: &StringRecord) -> Result<()> {
        let headers = &self.columns.headers;
        let expected_count =
            headers.iter().rposition(|header| !header.is_empty()).map_or(0, |last| last + 1);
        ensure!(
            cells.len() >= expected_count && cells.iter().skip(headers.len()).all(is_blank),
            "the row has {} cells, but the header has {expected_count}",
            cells.len()
        );
        Ok(())
    }
}

/// Decompresses a `.gz` file, and transcodes to UTF-8 if there is a byte order mark.
fn open_text(path: &Path) -> io::Result<impl BufRead + use<>> {
    let file = File::open(path)?;
    let is_gzip = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
    let bytes: Box<dyn Read> =
        if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    Ok(BufReader::new(DecodeReaderBytes::new(bytes)))
}

/// The CRLF mode of `csv` miscounts lines, so `terminator` is one byte and callers trim the cells.
fn build_csv_reader<R: Read>(delimiter: u8, terminator: u8, input: R) -> csv::Reader<R> {
    ReaderBuilder::new()
        .delimiter(delimiter)
        .terminator(Terminator::Any(terminator))
        .has_headers(false)
        .flexible(true)
        .from_reader(input)
}

fn is_blank(cell: &str) -> bool {
    cell.trim().is_empty()
}
