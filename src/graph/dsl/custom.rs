//! Applying a user's own kernel.

use std::sync::Arc;

use super::{Graph, Tensor};
use crate::data::{SCALAR, Shape};
use crate::graph::{CustomKernel, Op, Primitive, Shared};

/// CUDA's limits.
const MOST_THREADS: usize = 1024;
const DEEPEST_BLOCK: usize = 64;
const MOST_BLOCKS: usize = 65_535;

impl Graph {
    /// Applies a user's own kernel. The result has the first operand's shape; the others have that
    /// shape too, or are scalars.
    #[track_caller]
    pub fn custom(&self, kernel: &CustomKernel, operands: &[Tensor<'_>]) -> Tensor<'_> {
        let shapes: Vec<Shape> = operands.iter().map(|operand| operand.shape()).collect();
        match fault(kernel, &shapes) {
            Some(fault) => self.mistake(format!("the kernel {:?} {fault}", kernel.name)),
            None => self.define(
                Op::Primitive(Primitive::Custom(Shared(Arc::new(kernel.clone())))),
                operands,
                shapes[0],
            ),
        }
    }
}

fn fault(kernel: &CustomKernel, shapes: &[Shape]) -> Option<String> {
    let Some(&shape) = shapes.first() else { return Some("needs an operand".into()) };
    let CustomKernel { name, source, block, .. } = kernel;
    let is_word = name.starts_with(|letter: char| !letter.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    let threads = block.iter().fold(1, |threads: usize, &extent| threads.saturating_mul(extent));
    Some(if !is_word {
        "must have the name of its CUDA function".into()
    } else if source.contains('\0') {
        "has a NUL in its source".into()
    } else if let Some(other) = shapes.iter().find(|&&other| other != shape && other != SCALAR) {
        format!("cannot combine the shapes {shape:?} and {other:?}; broadcast first")
    } else if !(1..=MOST_THREADS).contains(&threads) || block[0] > DEEPEST_BLOCK {
        format!(
            "needs a block of 1 to {MOST_THREADS} threads, up to {DEEPEST_BLOCK} of them along \
             the first axis, not {block:?}"
        )
    } else if kernel.grid(shape)[..2].iter().any(|&blocks| blocks > MOST_BLOCKS) {
        format!(
            "would take over {MOST_BLOCKS} blocks along an axis of {shape:?}; lengthen its block"
        )
    } else {
        return None;
    })
}
