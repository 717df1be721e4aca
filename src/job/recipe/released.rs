//! The notes of the first release have no recipe. They have the command line, which says the same.

use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::Recipe;
use crate::algorithms::direct::NOISE;
use crate::error::{Error, Result};
use crate::io::OutputFile;
use crate::io::paths::resolved;

/// The options in the notes at `path`, and the folder that their paths are relative to.
pub(super) fn options(
    known: &Recipe,
    notes: &serde_json::Value,
    path: &Path,
) -> Result<(Table, PathBuf)> {
    let words = notes["command"]
        .as_array()
        .and_then(|words| words.iter().map(|word| word.as_str()).collect());
    let words: Vec<&str> = words.ok_or_else(|| {
        Error::Usage(
            "this holds no recipe; name the .meta.json beside an output that a job wrote".into(),
        )
    })?;
    let (mut table, mut output) = (Table::new(), "");
    let mut words = words.into_iter().take_while(|&word| word != "--").peekable();
    while let Some(word) = words.next() {
        let (name, attached) = match (word.strip_prefix("--"), word.strip_prefix("-o")) {
            (Some(long), _) => {
                long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)))
            }
            (_, Some(rest)) => {
                ("output", Some(rest.trim_start_matches('=')).filter(|rest| !rest.is_empty()))
            }
            _ => continue,
        };
        if matches!(name, "output" | "scan") {
            let file = attached.or_else(|| words.next()).unwrap_or_default();
            output = if name == "output" { file } else { output };
            continue;
        }
        let about = known.declared(name)?.about;
        let takes =
            |next: &&str| about.value.is_some() && (about.bare.is_none() || !next.starts_with('-'));
        let value = attached.or_else(|| words.next_if(takes)).map_or(true.into(), Value::from);
        // The noise shapes only the uncertainty, which is asked for anew.
        if about.is_kept() && about.name != NOISE.about.name {
            match table.entry(about.name).or_insert(Value::Array(Vec::new())) {
                Value::Array(earlier) if about.is_list => earlier.push(value),
                only => *only = value,
            }
        }
    }
    // The command ran in the folder from which its output's path leads to these notes. If they have
    // been moved, the current folder is the best guess.
    let (notes, typed) =
        (resolved(path), OutputFile::notes_path_for(Path::new(output.trim_start_matches("./"))));
    let folder = notes
        .ancestors()
        .nth(typed.components().count())
        .filter(|_| typed.is_relative() && notes.ends_with(&typed));
    Ok((table, folder.unwrap_or(Path::new("")).into()))
}
