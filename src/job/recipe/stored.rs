//! A recipe in a file: a TOML table of `version` and the options, or the same under the key
//! `recipe` of an output's notes. Every later release must read version 1.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use toml::{Table, Value};

use super::{ALGORITHM, Recipe, released};
use crate::error::{Error, Result};
use crate::io::text::{parse_toml, read_text};
use crate::io::{InFile, ending};
use crate::settings::{About, Role};

const VERSION: i64 = 1;

impl Recipe {
    /// Reads a TOML recipe, or the notes (`.meta.json`) of an earlier output. Paths in it are
    /// relative to it.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::new().with_file(path)
    }

    /// Sets the options that such a file has. A file that names an algorithm of your own can be
    /// read only in this way, after [`with_algorithm`](Self::with_algorithm).
    pub fn with_file(mut self, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let (text, folder) =
            (|| read_text(path, encoding_rs::UTF_8), path.parent().unwrap_or(Path::new("")));
        let (table, folder) = match ending(path).as_str() {
            "toml" => (parse_toml(path, &text()?)?, folder.to_owned()),
            "json" => {
                let mut notes: serde_json::Value = serde_json::from_str(&text()?).in_file(path)?;
                match notes.get_mut("recipe") {
                    Some(recipe) => {
                        (Table::deserialize(recipe.take()).in_file(path)?, folder.to_owned())
                    }
                    None => released::options(&self, &notes, path).in_file(path)?,
                }
            }
            _ => {
                return Err(Error::file(
                    path,
                    "this is no recipe; name a .toml file, or the .meta.json beside an output",
                ));
            }
        };
        if table.is_empty() && ending(path) == "toml" {
            let message =
                format!("this recipe is empty; for the defaults, write version = {VERSION}");
            return Err(Error::file(path, message));
        }
        self.files.push(path.into());
        self.with_table(table, &folder).map_err(|error| Error::file(path, error))
    }

    /// The text of a file that [`read`](Self::read) takes. Paths stay as they were given.
    pub fn to_toml(&self) -> String {
        self.table().to_string()
    }

    /// What an output's notes keep: the options that shape the result, with absolute paths.
    pub(in crate::job) fn kept(&self) -> Self {
        let mut kept = self.clone();
        kept.given.0.retain(|name, text| {
            let Ok(option) = self.declared(name) else { return false };
            if let (true, Ok(whole)) = (option.about.names_file(text), std::path::absolute(&text)) {
                *text = whole.to_string_lossy().into();
            }
            option.about.is_kept()
        });
        kept
    }

    fn table(&self) -> Table {
        let value = |(&name, text): (&&str, &String)| {
            Some((name.into(), value_of(&self.declared(name).ok()?.about, text)))
        };
        [("version".into(), VERSION.into())]
            .into_iter()
            .chain(self.given.0.iter().filter_map(value))
            .collect()
    }

    fn with_table(mut self, mut table: Table, folder: &Path) -> Result<Self> {
        match table.remove("version") {
            None | Some(Value::Integer(VERSION)) => {}
            Some(Value::Integer(newer)) if newer > VERSION => {
                return Err(Error::Usage(format!(
                    "this recipe has version {newer}; update Sinograph to read it"
                )));
            }
            Some(other) => {
                return Err(Error::Usage(format!(
                    "{other} is no recipe's version; write version = {VERSION}"
                )));
            }
        }
        // The algorithm goes first, since it may have options of its own.
        let (mut seen, first) = (BTreeSet::new(), table.remove_entry(ALGORITHM.about.name));
        for (key, mut value) in first.into_iter().chain(table) {
            let about = self.declared(&key)?.about;
            if !seen.insert(about.name) {
                return Err(Error::Usage(format!(
                    "the option `{}` is given twice; keep one",
                    about.name
                )));
            }
            if let Value::String(text) = &mut value
                && about.names_file(text)
            {
                *text = folder.join(&text).to_string_lossy().into();
            }
            self = self.with_value(&key, &value)?;
        }
        Ok(self)
    }
}

/// A value as the command line would take it, or none if it switches its option off.
pub(super) fn text_of(about: &About, value: &Value) -> Result<Option<String>> {
    let bare = about.bare.or((about.role == Role::Output).then_some(""));
    let part = |value: &Value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Integer(number) => Some(number.to_string()),
        Value::Float(number) => Some(number.to_string()),
        _ => None,
    };
    let text = match value {
        Value::Boolean(on) if bare.is_some() => return Ok(bare.filter(|_| *on).map(Into::into)),
        Value::String(text) if text == "false" && bare.is_some() && !about.names_file(text) => {
            return Ok(None);
        }
        Value::Array(parts) if parts.is_empty() && about.is_list => return Ok(None),
        Value::Array(parts) => parts
            .iter()
            .map(part)
            .collect::<Option<Vec<_>>>()
            .map(|parts| parts.join(&about.separator.to_string())),
        // A Rust range, which may be open.
        Value::Table(ends)
            if about.separator == ':' && ends.keys().all(|key| key == "start" || key == "end") =>
        {
            let [start, end] =
                ["start", "end"].map(|key| ends.get(key).map_or(Some(String::new()), part));
            start.zip(end).map(|(start, end)| format!("{start}:{end}"))
        }
        other => part(other),
    };
    let form = about.value.unwrap_or("true or false");
    text.map(Some).ok_or_else(|| {
        Error::Usage(format!("the option `{}` cannot be {value}; write {form}", about.name))
    })
}

/// The reverse, with numbers as numbers.
fn value_of(about: &About, text: &str) -> Value {
    let number = |word: &str| match word.trim().parse::<i64>() {
        Ok(whole) => Some(Value::Integer(whole)),
        // A longer whole number would lose digits, and JSON has no infinity.
        Err(_) => {
            word.trim().parse::<f64>().ok().filter(|number| number.abs() < 1e15).map(Value::Float)
        }
    };
    let numbers =
        text.split(',').map(number).collect::<Option<Vec<_>>>().filter(|_| !about.names_file(text));
    match numbers {
        _ if about.value.is_none() || text.is_empty() => true.into(),
        Some(mut numbers) if numbers.len() == 1 && !about.is_list => numbers.remove(0),
        Some(numbers) => numbers.into(),
        None if about.is_list => Vec::from_iter(about.items(text)).into(),
        None => text.into(),
    }
}

/// As the table that [`to_toml`](Recipe::to_toml) writes.
impl Serialize for Recipe {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.table().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Recipe {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new()
            .with_table(Table::deserialize(deserializer)?, Path::new(""))
            .map_err(serde::de::Error::custom)
    }
}
