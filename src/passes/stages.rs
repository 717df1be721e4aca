//! Runs the passes that are switched on, and keeps the text after each if that is wanted.

use std::fmt::Display;

use super::{Draft, Options};
use crate::graph::{Program, verify};

pub(super) type Pass = (&'static str, fn(Draft) -> Draft);

#[derive(Clone)]
pub(super) struct Stages {
    pub options: Options,
    pub kept: Vec<(&'static str, String)>,
}

impl Stages {
    pub fn new(options: Options) -> Self {
        Self { options, kept: Vec::new() }
    }

    /// One that keeps nothing.
    pub fn quiet(&self) -> Self {
        Self::new(self.options.clone().keep_stages(false))
    }

    pub fn rewrite(&mut self, program: &mut Program, name: &'static str, pass: fn(&mut Program)) {
        if self.options.runs(name) {
            pass(program);
            debug_assert_eq!(verify(program), Ok(()), "after {name}");
            self.keep(name, program);
        }
    }

    pub fn run(&mut self, mut draft: Draft, passes: &[Pass]) -> Draft {
        for &(name, pass) in passes {
            if self.options.runs(name) {
                draft = pass(draft);
                self.show(name, &draft);
            }
        }
        draft
    }

    pub fn show(&mut self, name: &'static str, draft: &Draft) {
        debug_assert_eq!(draft.verify(), Ok(()), "after {name}");
        self.keep(name, draft);
    }

    pub fn keep(&mut self, name: &'static str, state: &dyn Display) {
        if self.options.keep_stages {
            self.kept.push((name, state.to_string()));
        }
    }
}
