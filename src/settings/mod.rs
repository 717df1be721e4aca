//! A job's options. Each is declared once, with its default, its check and its line of help, and so
//! reaches the command line, recipes and Rust callers alike.
//!
//! A value is kept as the text that the command line takes, so one parser serves them all.

pub(crate) mod values;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::error::{Error, Result};

/// Turns text into a value, or says what to write instead.
type Parse<T> = fn(&str) -> Result<T, &'static str>;

/// An option whose values are of the type `T`. An [`Algorithm`](crate::algorithms::Algorithm)
/// declares its own as constants:
///
/// ```
/// use sinograph::Setting;
///
/// const MOMENTUM: Setting<f32> =
///     Setting::number("momentum", "SHARE", "How much of the last step is added").default("0.9");
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Setting<T: 'static> {
    pub(crate) about: About,
    parser: Parser<T>,
}

#[derive(Clone, Copy, Debug)]
enum Parser<T: 'static> {
    Text(Parse<T>),
    /// The values, and the name of each.
    Choice(&'static [T], fn(&T) -> &'static str),
}

/// What there is to say of an option, whatever its type.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct About {
    /// With `_` between words. The command line has `-`.
    pub name: &'static str,
    /// What the help calls its value, such as `MM`. A flag has none.
    pub value: Option<&'static str>,
    /// One line, without a full stop.
    pub help: &'static str,
    /// Its value if it is not given.
    pub default: Option<&'static str>,
    /// Its value if it is given without one, or as `true`. Such an option is switched off by
    /// `false`.
    pub bare: Option<&'static str>,
    /// Whether it takes any number of values.
    pub is_list: bool,
    /// What stands between the parts of its value.
    pub(crate) separator: char,
    pub(crate) role: Role,
    /// It has no use unless one of these is given, each a `name` or a `name=value`.
    pub(crate) needs: &'static [&'static str],
    /// The option that it contradicts.
    pub(crate) excludes: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// It shapes the result, so an output's notes keep it.
    Recipe,
    /// The same, for the path of some images, or one of these words in its place.
    Images(&'static [&'static str]),
    /// It concerns one run alone.
    Run,
    /// The same, for a path.
    Path,
    /// The path of a further array that an algorithm makes. Given as `true`, the array is returned.
    Output,
}

impl<T: Clone> Setting<T> {
    /// `value` is what the help calls its value, and `parse` reads one or says what to write
    /// instead.
    pub const fn new(
        name: &'static str,
        value: &'static str,
        help: &'static str,
        parse: fn(&str) -> Result<T, &'static str>,
    ) -> Self {
        Self { about: About::new(name, Some(value), help), parser: Parser::Text(parse) }
    }

    pub(crate) const fn choice(
        name: &'static str,
        help: &'static str,
        all: &'static [T],
        name_of: fn(&T) -> &'static str,
    ) -> Self {
        Self { about: About::new(name, Some("NAME"), help), parser: Parser::Choice(all, name_of) }
    }

    /// The same option with this default, as it would be typed.
    pub const fn default(mut self, text: &'static str) -> Self {
        self.about.default = Some(text);
        self
    }

    pub(crate) const fn bare(mut self, text: &'static str) -> Self {
        self.about.bare = Some(text);
        self
    }

    pub(crate) const fn list(mut self) -> Self {
        self.about.is_list = true;
        self
    }

    pub(crate) const fn separator(mut self, separator: char) -> Self {
        self.about.separator = separator;
        self
    }

    pub(crate) const fn role(mut self, role: Role) -> Self {
        self.about.role = role;
        self
    }

    pub(crate) const fn needs(mut self, any: &'static [&'static str]) -> Self {
        self.about.needs = any;
        self
    }

    pub(crate) const fn excludes(mut self, other: &'static str) -> Self {
        self.about.excludes = Some(other);
        self
    }

    /// Its default, for a builder that has the same one.
    pub(crate) fn usual(&self) -> T {
        self.about.default.and_then(|text| self.parse(text).ok()).expect("it has a valid default")
    }

    fn choices(&self) -> Vec<&'static str> {
        match self.parser {
            Parser::Text(_) => Vec::new(),
            Parser::Choice(all, name_of) => all.iter().map(name_of).collect(),
        }
    }

    pub(crate) fn parse(&self, text: &str) -> Result<T> {
        let parsed = match self.parser {
            Parser::Text(parse) => parse(text).map_err(String::from),
            Parser::Choice(all, name_of) => {
                let found = all.iter().find(|value| name_of(value) == text.trim());
                found.cloned().ok_or_else(|| format!("write one of {}", self.choices().join(", ")))
            }
        };
        parsed.map_err(|remedy| {
            Error::Usage(format!("the option `{}` cannot be {text:?}; {remedy}", self.about.name))
        })
    }

    fn parse_all(&self, text: &str) -> Result<Vec<T>> {
        self.about.items(text).map(|item| self.parse(item)).collect()
    }

    /// The option without its type, for lists of options.
    pub(crate) fn declared(&self) -> Declared
    where
        T: Sync,
    {
        let own = self.clone();
        Declared {
            about: self.about,
            choices: self.choices(),
            check: Arc::new(move |text| own.parse_all(text).map(drop)),
        }
    }
}

impl Setting<f32> {
    /// An option that takes any number.
    pub const fn number(name: &'static str, value: &'static str, help: &'static str) -> Self {
        Self::new(name, value, help, values::number)
    }
}

impl Setting<bool> {
    /// An option that is on or off.
    pub const fn flag(name: &'static str, help: &'static str) -> Self {
        let parser = Parser::Text(|text| text.parse().map_err(|_| "write true or false"));
        Self { about: About::new(name, None, help), parser }.bare("true")
    }
}

impl Setting<PathBuf> {
    /// An option that names a file of voxels, which
    /// [`Task::volume`](crate::algorithms::Task::volume) reads.
    pub const fn volume(name: &'static str, help: &'static str) -> Self {
        Self::new(name, "FILE", help, values::path).role(Role::Images(&[]))
    }

    /// A file or folder that concerns one run alone.
    pub(crate) const fn path(name: &'static str, value: &'static str, help: &'static str) -> Self {
        Self::new(name, value, help, values::path).role(Role::Path)
    }
}

impl About {
    const fn new(name: &'static str, value: Option<&'static str>, help: &'static str) -> Self {
        Self {
            name,
            value,
            help,
            default: None,
            bare: None,
            is_list: false,
            separator: ',',
            role: Role::Recipe,
            needs: &[],
            excludes: None,
        }
    }

    /// The values in a list, or the only one.
    pub(crate) fn items<'a>(&self, text: &'a str) -> impl Iterator<Item = &'a str> + use<'a> {
        text.splitn(if self.is_list { usize::MAX } else { 1 }, self.separator)
    }

    /// Whether this value of it is the path of a file or a folder.
    pub(crate) fn names_file(&self, text: &str) -> bool {
        match self.role {
            Role::Recipe | Role::Run => false,
            Role::Images(words) => !words.contains(&text),
            Role::Path | Role::Output => !text.is_empty(),
        }
    }

    /// Whether an output's notes keep it.
    pub(crate) fn is_kept(&self) -> bool {
        matches!(self.role, Role::Recipe | Role::Images(_))
    }
}

type Check = dyn Fn(&str) -> Result<()> + Send + Sync;

/// A [`Setting`] of any type.
#[derive(Clone)]
pub(crate) struct Declared {
    pub about: About,
    pub choices: Vec<&'static str>,
    pub check: Arc<Check>,
}

impl fmt::Debug for Declared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.about.name)
    }
}

/// A list of [`Declared`] from settings of different types.
macro_rules! declare {
    ($($setting:expr),* $(,)?) => {
        vec![$($setting.declared()),*]
    };
}
pub(crate) use declare;

/// The options that were given, by name. Each value has passed its option's check.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Given(pub BTreeMap<&'static str, String>);

impl Given {
    /// An option's value or else its default, if it has either.
    pub fn optional<T: Clone>(&self, setting: &Setting<T>) -> Option<T> {
        self.all(setting).pop()
    }

    /// The value of an option that has a default.
    pub fn get<T: Clone>(&self, setting: &Setting<T>) -> T {
        self.optional(setting).unwrap_or_else(|| setting.usual())
    }

    pub fn all<T: Clone>(&self, setting: &Setting<T>) -> Vec<T> {
        let text = self.0.get(setting.about.name).map(String::as_str).or(setting.about.default);
        text.and_then(|text| setting.parse_all(text).ok()).unwrap_or_default()
    }

    pub fn has<T>(&self, setting: &Setting<T>) -> bool {
        self.0.contains_key(setting.about.name)
    }

    /// Whether a `name` is given, or a `name=value` so.
    pub fn holds(&self, condition: &str) -> bool {
        match condition.split_once('=') {
            Some((name, value)) => self.0.get(name).is_some_and(|given| given.trim() == value),
            None => self.0.contains_key(condition),
        }
    }
}
