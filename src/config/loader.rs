//! Reads the config file, and overrides its values with `RSSENTRY_*` environment variables.
//!
//! No error quotes a value, since it may be a password.

use std::env;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use toml::{Table, Value};

use super::kafka::PASSWORD_VARIABLE;
use super::{Config, ENV_PREFIX};
use crate::toml_file;

/// In any table, a variable for one of these keys is a string even if it looks like a number.
const STRING_KEYS: [&str; 8] =
    ["model", "site", "data_dir", "prefix", "instance", "username", "validator", "topic"];

impl Config {
    pub fn read(file: Option<&Path>) -> Result<Self> {
        load_config(
            file,
            parse_variables(env::vars_os().map(|(name, value)| {
                (name.to_string_lossy().into(), value.to_string_lossy().into())
            })),
        )
    }
}

fn load_config(file: Option<&Path>, overrides: Table) -> Result<Config> {
    let mut table = file.map(read_table).transpose()?.unwrap_or_default();
    merge_tables(&mut table, overrides.clone());
    let overrides = Value::Table(overrides);
    let is_overridden =
        |key: &str| key.split('.').try_fold(&overrides, |value, name| value.get(name)).is_some();
    let mut config: Config = serde_path_to_error::deserialize(table).map_err(|error| {
        let path = error.path().to_string();
        let key = path.split_once('[').map_or(&*path, |(list_key, _)| list_key);
        let source = match file {
            Some(file) if !is_overridden(key) => file.display().to_string(),
            _ => format!("{ENV_PREFIX}{}", key.replace('.', "__").to_uppercase()),
        };
        anyhow!("invalid setting `{path}` in {source}: {}", describe_cause(error.inner().message()))
    })?;
    if let Some(directory) = file.and_then(Path::parent) {
        config.resolve_paths(directory, is_overridden);
    }
    Ok(config)
}

fn read_table(file: &Path) -> Result<Table> {
    let name = file.display();
    let text = toml_file::read_text(file).with_context(|| format!("cannot read {name}"))?;
    // The parser's own `Display` quotes the line.
    text.parse().map_err(|error: toml::de::Error| {
        let prefix = &text[..text.floor_char_boundary(error.span().unwrap_or_default().start)];
        let line = prefix.split('\n').count();
        let column = prefix.chars().rev().take_while(|&c| c != '\n').count() + 1;
        // Only a message with serde's prefix contains a value, such as an oversized integer.
        let message = error.message();
        let cause = if message.starts_with("invalid type") { "invalid value" } else { message };
        anyhow!("invalid TOML in {name} at line {line}, column {column}: {cause}")
    })
}

/// Rewrites a serde or TOML error without the offending value, and without Rust's type names.
fn describe_cause(message: &str) -> String {
    let expected = match message.rsplit_once(", expected ") {
        _ if message.starts_with("unknown field") => return message.into(),
        Some((_, "u8")) => "an integer from 0 to 255",
        Some((_, "i8")) => "an integer from -128 to 127",
        Some((_, "u16")) => "an integer from 0 to 65535",
        Some((_, "u32" | "usize")) => "a non-negative integer",
        Some((_, "a sequence")) => "a list in brackets",
        Some((_, "`file` or `env`")) => "a table with the key `file` or `env`",
        Some((_, expected)) => expected,
        None => return message.into(),
    };
    format!("expected {expected}")
}

/// Returns the settings in `variables` as one table, nested like the config file.
fn parse_variables(variables: impl Iterator<Item = (String, String)>) -> Table {
    let prefix = ENV_PREFIX.to_ascii_lowercase();
    let parse_variable = |(name, text): (String, String)| {
        let key = name.to_ascii_lowercase().strip_prefix(&prefix)?.replace("__", ".");
        if key.eq_ignore_ascii_case(PASSWORD_VARIABLE) || key.split('.').any(str::is_empty) {
            return None;
        }
        let is_string = STRING_KEYS.contains(&key.rsplit('.').next()?);
        Some(nest_value(&key, if is_string { text.into() } else { parse_value(&text) }))
    };
    let mut overrides = Table::new();
    for table in variables.filter_map(parse_variable) {
        merge_tables(&mut overrides, table);
    }
    overrides
}

/// Parses a value like TOML does, except that strings need no quotes: `[north, south]`, `{file=key}`.
fn parse_value(text: &str) -> Value {
    let text = text.trim();
    let parse_entry = |entry: &str| {
        let (key, value) = entry.split_once('=')?;
        Some((key.trim().trim_matches('"').to_owned(), parse_value(value)))
    };
    let value = if let Some(items) = text.strip_circumfix('[', ']') {
        Some(Value::Array(split_items(items).map(parse_value).collect()))
    } else if let Some(entries) = text.strip_circumfix('{', '}') {
        split_items(entries).map(parse_entry).collect::<Option<_>>().map(Value::Table)
    } else if text.starts_with('"') || ["true", "false"].contains(&text) {
        text.parse().ok()
    } else {
        text.parse().ok().map(Value::Integer)
    };
    value.unwrap_or_else(|| text.into())
}

/// Splits `text` at each comma that is outside quotes, brackets and braces.
fn split_items(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let mut is_quoted = false;
    let is_separator = move |character| {
        match character {
            '"' => is_quoted = !is_quoted,
            '[' | '{' if !is_quoted => depth += 1,
            ']' | '}' if !is_quoted => depth -= 1,
            _ => {}
        }
        character == ',' && depth == 0 && !is_quoted
    };
    text.split(is_separator).filter(|item| !item.trim().is_empty())
}

/// Returns a table that holds only `value`, under the dotted `key`.
fn nest_value(key: &str, value: Value) -> Table {
    match key.split_once('.') {
        Some((name, rest)) => Table::from_iter([(name.into(), nest_value(rest, value).into())]),
        None => Table::from_iter([(key.into(), value)]),
    }
}

/// A sink's `{ file = ... }` and `{ env = ... }` are alternatives, so one replaces the other.
fn is_secret_source(table: &Table) -> bool {
    table.len() == 1 && ["file", "env"].iter().any(|&key| table.get(key).is_some_and(Value::is_str))
}

fn merge_tables(base: &mut Table, overrides: Table) {
    for (key, value) in overrides {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(overrides))
                if !is_secret_source(base) || !is_secret_source(&overrides) =>
            {
                merge_tables(base, overrides)
            }
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::super::Role;
    use super::super::sinks::SecretSource;
    use super::*;

    fn load(file_text: &str, variables: &[(&str, &str)]) -> Result<Config> {
        let directory = tempfile::TempDir::new().unwrap();
        let file = directory.path().join("rssentry.toml");
        fs::write(&file, file_text).unwrap();
        let variables = variables.iter().map(|&(name, text)| (name.into(), text.into()));
        load_config(Some(&file), parse_variables(variables))
    }

    #[test]
    fn variables_override_single_keys_of_the_file() {
        let variables = [
            ("RSSENTRY_KAFKA__BROKERS", "one:9092,two:9092"),
            ("RSSENTRY_KAFKA__WORKERS", "04"),
            ("RSSENTRY_KAFKA__EXTRA_INPUTS", "[north.wifi, \"7\", 1_0, inf]"),
            ("RSSENTRY_KAFKA__TLS", "{}"),
            ("RSSENTRY_KAFKA_PASSWORD", "hunter2"),
            ("RSSENTRY_DELIVER__SHOW_MACS", "true"),
            ("RSSENTRY_ROLES", "[ingest]"),
            ("RSSENTRY_LISTEN", "[::1]:9000"),
            ("RSSENTRY_MODEL", "007"),
            ("HOME", "/home"),
        ];
        let file = "\u{feff}site = 'site.toml'\r\n[kafka]\r\nworkers = 2\r\npartitions = 12";
        let config = load(file, &variables).unwrap();
        assert_eq!(config.kafka.brokers.unwrap(), "one:9092,two:9092");
        assert_eq!((config.kafka.workers, config.kafka.partitions), (4, 12));
        assert_eq!(config.kafka.extra_inputs, ["north.wifi", "7", "1_0", "inf"]);
        assert!(config.kafka.tls.is_some() && config.deliver.show_macs);
        assert_eq!(config.roles, [Role::Ingest]);
        assert_eq!(config.listen.to_string(), "[::1]:9000");
        assert_eq!(config.model.unwrap(), Path::new("007"));
        assert!(config.site.unwrap().is_absolute());
    }

    #[test]
    fn an_error_names_the_key_and_its_source_but_not_the_value() {
        let error = load("", &[("RSSENTRY_KAFKA__WORKERS", "hunter2, expected x")]).unwrap_err();
        assert_eq!(
            error.to_string(),
            "invalid setting `kafka.workers` in RSSENTRY_KAFKA__WORKERS: expected a non-negative integer"
        );
        let error = load("kafka.workers = 'hunter2'", &[]).unwrap_err().to_string();
        assert!(error.ends_with("rssentry.toml: expected a non-negative integer"), "{error}");

        let error = load("secret = 123456789012345678901234567890", &[]).unwrap_err().to_string();
        assert!(error.ends_with("line 1, column 10: invalid value"), "{error}");
        let error = load("", &[("RSSENTRY_KAFKA__EXTRA_INPUTS", "[1]")]).unwrap_err().to_string();
        assert!(error.contains("in RSSENTRY_KAFKA__EXTRA_INPUTS: expected a string"), "{error}");
    }

    #[test]
    fn a_variable_replaces_the_source_of_a_secret() {
        let file = "[sinks.a]\ntype = 'webhook'\nurl = 'http://host'\nsecret.file = 'key'";
        for variable in [
            ("RSSENTRY_SINKS__A__SECRET__ENV", "KEY"),
            ("RSSENTRY_SINKS", "{a={secret={env=KEY}}}"),
        ] {
            let secret = load(file, &[variable]).unwrap().sinks.0["a"].secret.clone();
            assert!(
                matches!(&secret, Some(SecretSource::Env(name)) if name == "KEY"),
                "{secret:?}"
            );
        }
    }
}
