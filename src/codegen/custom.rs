//! A user's own kernel as a module.

use super::{Argument, Code, Entry};
use crate::graph::{CustomKernel, Value};
use crate::plan::Kernel;

/// The declaration makes any other list of parameters an error of the compiler's. The launch would
/// read past its arguments.
pub(super) fn code(own: &CustomKernel, kernel: &Kernel, operands: &[Value]) -> Code {
    let CustomKernel { name, source, .. } = own;
    let pointers = "const float*, ".repeat(operands.len());
    let arrays = kernel.results().chain(operands.iter().copied()).map(Argument::Array);
    Code {
        source: format!(
            "extern \"C\" __global__ void {name}(float*, {pointers}int, int, int);\n\
             #line 1 \"{name}\"\n{source}\n"
        ),
        arguments: arrays.chain(kernel.domain.map(|extent| Argument::Int(extent as i32))).collect(),
        entries: vec![Entry {
            name: name.clone(),
            blocks: own.grid(kernel.domain),
            threads: own.threads(),
            shared: 0,
            round: 0,
        }],
    }
}
