//! Text files, as people save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::Encoding;

use super::InFile;
use crate::error::{Error, Result};

/// Room for the most angles that a scan can have.
const LONGEST_TEXT: u64 = 64 << 20;

/// A byte-order mark overrides the encoding.
pub(crate) fn read_text(path: &Path, encoding: &'static Encoding) -> Result<String> {
    let mut bytes = Vec::new();
    let length = File::open(path).and_then(|file| file.take(LONGEST_TEXT).read_to_end(&mut bytes));
    if length.in_file(path)? as u64 == LONGEST_TEXT {
        return Err(Error::file(
            path,
            "it passes the limit of 64 MiB for text; check that it is the right file",
        ));
    }
    Ok(encoding.decode(&bytes).0.into())
}

pub(crate) fn parse_toml(path: &Path, text: &str) -> Result<toml::Table> {
    text.parse().map_err(|error: toml::de::Error| {
        let remedy =
            "write text in straight quotes, paths with /, and numbers with a decimal point";
        Error::file_with_source(path, format!("{error}{remedy}"), error)
    })
}
