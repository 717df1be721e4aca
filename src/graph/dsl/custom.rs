//! Applying a user's own kernel or function.

use std::sync::Arc;

use super::{Graph, Tensor};
use crate::data::{SCALAR, Shape};
use crate::graph::{CustomKernel, HostStep, Op, Primitive, Shared};

/// CUDA's limits.
const MOST_THREADS: usize = 1024;
const DEEPEST_BLOCK: usize = 64;
const MOST_BLOCKS: usize = 65_535;

impl Graph {
    /// Applies a user's own kernel. The result has the first operand's shape; the others have that
    /// shape too, or are [scalars](CustomKernel::scalars).
    #[track_caller]
    pub fn custom(&self, kernel: &CustomKernel, operands: &[Tensor<'_>]) -> Tensor<'_> {
        let shapes: Vec<Shape> = operands.iter().map(|operand| operand.shape()).collect();
        if let Some(fault) = fault(kernel, &shapes) {
            return self.mistake(format!("the kernel {:?} {fault}", kernel.name));
        }
        let (mut kernel, mut operands) = (kernel.clone(), operands.to_vec());
        for (place, operand) in operands.iter_mut().enumerate() {
            if kernel.scalars.is_none() && shapes[place] != shapes[0] {
                *operand = operand.broadcast(shapes[0]);
                kernel.spread.push(place);
            }
        }
        self.define(
            Op::Primitive(Primitive::Custom(Shared(Arc::new(kernel)))),
            &operands,
            shapes[0],
        )
    }

    /// Has the host call a function at this point of each run, or of each trip of a loop. The result
    /// has the first operand's shape. It and the operands must fit one device together.
    #[track_caller]
    pub fn host_step(&self, step: &HostStep, operands: &[Tensor<'_>]) -> Tensor<'_> {
        let Some(first) = operands.first() else {
            return self.mistake(format!("the host step {:?} needs an operand", step.name));
        };
        let op = Op::Primitive(Primitive::Host(Shared::new(step.clone())));
        self.define(op, operands, first.shape())
    }
}

fn fault(kernel: &CustomKernel, shapes: &[Shape]) -> Option<String> {
    let Some(&shape) = shapes.first() else { return Some("needs an operand".into()) };
    let (CustomKernel { name, source, scalars, .. }, block) = (kernel, kernel.threads());
    let promised = |place: usize| {
        scalars.as_ref().map(|places| if places.contains(&place) { SCALAR } else { shape })
    };
    let broken =
        (0..shapes.len()).find(|&place| promised(place).is_some_and(|own| own != shapes[place]));
    let is_word = name.starts_with(|letter: char| !letter.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    let threads = block.iter().fold(1, |threads: usize, &extent| threads.saturating_mul(extent));
    Some(if !is_word {
        "must have the name of its CUDA function".into()
    } else if source.contains('\0') {
        "has a NUL in its source".into()
    } else if let Some(other) = shapes.iter().find(|&&other| other != shape && other != SCALAR) {
        format!("cannot combine the shapes {shape:?} and {other:?}; broadcast first")
    } else if let Some(place) = broken {
        let kind = if shapes[place] == SCALAR { "an array" } else { "a scalar" };
        format!("was promised {kind} as its operand {place}, not the shape {:?}", shapes[place])
    } else if let Some(other) = kernel.changed_block() {
        format!("was promised blocks of {block:?}, and may rely on that; it cannot take {other:?}")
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
