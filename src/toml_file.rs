//! Reads the text of a TOML file, within limits that bound the parser's memory.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytes;
use toml_parser::Source;
use toml_parser::lexer::TokenKind::{Comment, Newline, Whitespace};

const MAX_FILE_BYTES: u64 = 4 << 20;
/// The parser allocates about 1 KB for each table, and two tokens can define one. A site with the
/// maximum number of APs and survey points has about 700,000 tokens.
const MAX_TOKENS: usize = 800_000;

/// Reads a UTF-8 file, or a UTF-16 file with a byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    DecodeReaderBytes::new(File::open(path)?).take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "the file is larger than {} MiB",
        MAX_FILE_BYTES >> 20
    );
    let text = String::from_utf8(bytes).context("unsupported encoding; save the file as UTF-8")?;
    let tokens = Source::new(&text).lex();
    let token_count =
        tokens.filter(|token| !matches!(token.kind(), Comment | Newline | Whitespace)).count();
    ensure!(
        token_count <= MAX_TOKENS,
        "the file has {token_count} TOML tokens (keys, values and punctuation), \
         but the maximum is {MAX_TOKENS}"
    );
    Ok(text)
}
