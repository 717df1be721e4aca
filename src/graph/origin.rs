//! Where a value comes from: the user's line that made it, and the name that they gave it.

use std::hash::{Hash, Hasher};

/// Its texts are numbers in a list of [`Labels`], so that it can be copied with a layout.
#[derive(Clone, Copy, Debug, Default, Eq)]
pub(crate) struct Origin {
    /// A file, and a line in it.
    pub line: Option<(u32, u32)>,
    pub name: Option<u32>,
}

impl Origin {
    /// Takes from another what it lacks.
    pub fn or(self, other: Self) -> Self {
        Self { line: self.line.or(other.line), name: self.name.or(other.name) }
    }

    pub fn unnamed(self) -> Self {
        Self { name: None, ..self }
    }
}

/// All are equal, because two values that compute the same are one, wherever they were written.
impl PartialEq for Origin {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Hash for Origin {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// A graph's names and source files.
#[derive(Clone, Debug, Default)]
pub(crate) struct Labels(Vec<String>);

impl Labels {
    pub fn number(&mut self, text: &str) -> u32 {
        let known = self.0.iter().position(|own| own == text);
        known.unwrap_or_else(|| {
            self.0.push(text.into());
            self.0.len() - 1
        }) as u32
    }

    pub fn name(&self, origin: Origin) -> Option<&str> {
        origin.name.map(|name| self.0[name as usize].as_str())
    }

    /// Such as `src/main.rs:12`.
    pub fn line(&self, origin: Origin) -> Option<String> {
        origin.line.map(|(file, line)| format!("{}:{line}", self.0[file as usize]))
    }

    /// What follows an array's number: `:volume`, or nothing. A name that is not one word is
    /// quoted, so that it cannot pass for arithmetic.
    pub fn suffix(&self, origin: Origin) -> String {
        match self.name(origin) {
            None => String::new(),
            Some(word) if word.chars().all(|own| own.is_alphanumeric() || own == '_') => {
                format!(":{word}")
            }
            Some(text) => format!(":{text:?}"),
        }
    }
}
