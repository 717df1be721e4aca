//! The library's options as flags, and the flags that were given as a recipe.

use std::marker::PhantomData;
use std::path::PathBuf;

use super::console;
use crate::io::ScanFile;
use crate::{About, OptionHelp, Purpose, Ranks, Recipe, Result};
use clap::builder::NonEmptyStringValueParser;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

/// Says which of the options a command has.
pub trait Choice {
    const PURPOSE: Purpose;
}

/// One purpose's options, to be flattened into a command's arguments.
pub struct Options<C> {
    /// Each one's name and its values. A flag has none.
    given: Vec<(&'static str, Vec<String>)>,
    file: Option<PathBuf>,
    choice: PhantomData<C>,
}

impl<C: Choice> Options<C> {
    /// The options on the line, over those of any `--recipe`.
    pub fn recipe(&self) -> Result<Recipe> {
        // The ranks come first, so that only one of them tells of a mistake in the other options.
        let has_ranks = self.given.iter().any(|&(name, _)| name == "mpi");
        let ranks = if has_ranks { Ranks::world()? } else { Ranks::default() };
        if has_ranks {
            console::share(ranks.clone());
        }
        let recipe = ranks.together(|| self.merged())?;
        console::share(recipe.ranks()?);
        Ok(recipe)
    }

    fn merged(&self) -> Result<Recipe> {
        let line =
            self.given.iter().try_fold(Recipe::new(), |recipe, (name, values)| {
                match &values[..] {
                    [] => recipe.with(name, true),
                    [only] => recipe.with(name, only),
                    several => recipe.with(name, several),
                }
            })?;
        match &self.file {
            Some(path) => Ok(line.over(Recipe::read(path)?, C::PURPOSE)),
            None => Ok(line),
        }
    }
}

impl<C: Choice> Args for Options<C> {
    fn augment_args(command: Command) -> Command {
        let recipe = Arg::new("recipe").long("recipe").value_name("FILE").value_parser(clap::value_parser!(PathBuf)).help(
            "Take the options from a TOML recipe, or from an earlier output's .meta.json; those on the line win",
        );
        let has_recipe = !matches!(C::PURPOSE, Purpose::Info | Purpose::Machine);
        command.args(has_recipe.then_some(recipe)).args(C::PURPOSE.options().iter().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<C: Choice> FromArgMatches for Options<C> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = C::PURPOSE.options().into_iter().filter_map(|OptionHelp { about, .. }| {
            let values = about.value.and_then(|_| matches.get_many::<String>(about.name));
            let is_given = matches.value_source(about.name) == Some(ValueSource::CommandLine);
            is_given.then(|| (about.name, values.into_iter().flatten().cloned().collect()))
        });
        let file = matches.try_get_one("recipe").ok().flatten().cloned();
        Ok(Self { given: given.collect(), file, choice: PhantomData })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|options| *self = options)
    }
}

fn flag(option: &OptionHelp) -> Arg {
    let about = option.about;
    let (short, long) = help(option);
    let flag = Arg::new(about.name)
        .long(about.name.replace('_', "-"))
        .help_heading(option.heading)
        .help(short)
        .long_help(long);
    let Some(value) = about.value else { return flag.action(ArgAction::SetTrue) };
    flag.value_name(value)
        .value_parser(NonEmptyStringValueParser::new())
        .action(if about.is_list { ArgAction::Append } else { ArgAction::Set })
        .num_args(usize::from(about.bare.is_none())..=1)
        .require_equals(about.bare.is_some() && is_before_scan(about))
        .allow_negative_numbers(true)
}

/// Whether the word after this option on the line is a file that cannot be its value, as in
/// `--rings tooth.h5`. clap would take any word there for an optional value.
fn is_before_scan(about: About) -> bool {
    let flag = format!("--{}", about.name.replace('_', "-"));
    let next = super::words().skip_while(|word| **word != *flag).nth(1).map(PathBuf::from);
    next.filter(|path| path.exists()).is_some_and(|path| match about.value {
        Some("FILE") => ScanFile::open(path).is_ok(),
        _ => Recipe::new().with(about.name, path).is_err(),
    })
}

/// The text for `-h`, and the one for `--help`, which adds the algorithms that take the option.
fn help(OptionHelp { about, choices, takers, .. }: &OptionHelp) -> (String, String) {
    let mut short = about.help.to_owned();
    if !choices.is_empty() {
        short += &format!(": {}", Vec::from_iter(choices.iter().map(|&(word, _)| word)).join(", "));
    }
    short += if about.is_list { "; may be repeated" } else { "" };
    let bare = about.bare.filter(|bare| about.value.is_some() && !bare.is_empty());
    short += &match (&takers[..], about.default, bare) {
        ([_, _, ..], ..) => " [default: by the algorithm]".into(),
        (_, Some(default), _) => format!(" [default: {default}]"),
        (.., Some(bare)) => format!(" [without a value: {bare}]"),
        _ => String::new(),
    };
    let described = choices
        .iter()
        .filter(|(_, help)| !help.is_empty())
        .map(|(word, help)| format!("\n- {word}: {help}"));
    let taken = takers.iter().map(|(default, algorithms)| match (default, takers.len()) {
        (Some(default), 2..) => format!("\n- for {}: {default}", algorithms.join(", ")),
        _ => format!("\n- for {}", algorithms.join(", ")),
    });
    let long = short.clone() + &String::from_iter(described.chain(taken));
    (short, long)
}
