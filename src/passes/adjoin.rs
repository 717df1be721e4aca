//! Moves steps next to each other if they can share a nest, so that one fetch of a tile serves them
//! all.
//!
//! A kernel that only reduces, and the download of an array, move up to just after the step that
//! makes their last operand. Downloads of scalars move to the end, where they split no nest.

use std::collections::HashMap;

use super::draft::{Draft, reads, results};
use crate::data::SCALAR;
use crate::graph::{Block, Statement};
use crate::plan::Action;

pub(super) fn run(mut draft: Draft) -> Draft {
    let body = std::mem::take(&mut draft.body);
    Draft { body: reorder(body), ..draft }
}

fn reorder(block: Block<Action>) -> Block<Action> {
    let (mut places, mut placed) = (HashMap::new(), Vec::new());
    for (index, statement) in block.into_iter().enumerate() {
        let earliest =
            reads(&statement).iter().filter_map(|value| places.get(value).copied()).max();
        let place = match &statement {
            Statement::Step(Action::Store(download)) if download.shape == SCALAR => {
                Some(usize::MAX)
            }
            Statement::Step(Action::Store(_)) => earliest,
            Statement::Step(Action::Launch(kernel)) if kernel.split_outputs().1.is_empty() => {
                earliest
            }
            _ => None,
        }
        .unwrap_or(index);
        places.extend(results(&statement).into_iter().map(|value| (value, place)));
        placed.push((
            place,
            match statement {
                Statement::Loop(inner) => Statement::Loop(inner.map_body(reorder)),
                step => step,
            },
        ));
    }
    placed.sort_by_key(|&(place, _)| place);
    placed.into_iter().map(|(_, statement)| statement).collect()
}
