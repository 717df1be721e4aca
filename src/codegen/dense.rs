//! The dense routines that no library has.

use super::{Argument, Code, Entry, Instance, kernel_file, projectors};
use crate::graph::{Entries, Precision, Routine};
use crate::plan::{Dense, Kernel};

const THREADS: usize = 256;
/// Of the squares that a warp makes of a normal matrix's column.
const SIDE: usize = 32;

pub(super) fn code(kernel: &Kernel, dense: &Dense) -> Code {
    let (name, [rows, all_columns], columns) = (kernel.name(), dense.shape, kernel.domain[0]);
    let operands = ["a", "b", "c"][..dense.operands.len()].iter();
    let (instance, types, template) = match &dense.routine {
        Routine::Normal(system) => {
            let [_, ny, nx] = system.grid.shape();
            let blocks = columns * ny.div_ceil(SIDE) * nx.div_ceil(SIDE);
            // The rays' helpers are written for a fused kernel.
            let fused = "struct Fused { const float *source, *views; };\n";
            let files = [
                kernel_file!("common.cuh"),
                fused,
                kernel_file!("rays.cuh"),
                kernel_file!("normal.cu"),
            ];
            let instance = Instance::new(&files, SIDE, 1, blocks).ints(["PITCH"], [1]);
            (
                projectors::describe(instance, system, system.scan.shape()),
                ["Real", "View"],
                String::new(),
            )
        }
        routine => {
            let (blocks, file) = ((rows * columns).div_ceil(THREADS), kernel_file!("entries.cu"));
            let instance = Instance::new(&[file], THREADS, 1, blocks)
                .constant("index_t", "ROWS", rows)
                .constant("index_t", "COLUMNS", columns)
                .constant("index_t", "ALL_COLUMNS", all_columns);
            let types = match routine {
                Routine::Entries(Entries::FromPlanes) => ["Real", "float"],
                Routine::Entries(Entries::ToPlanes) => ["float", "Real"],
                _ => ["Real", "Real"],
            };
            (instance, types, format!("<{name}, {}, {}>", types[0], types[1]))
        }
    };
    let real = if dense.precision == Precision::F32 { "float" } else { "double" };
    let (name, [made, read]) = (format!("{name}_run"), types);
    let parameters: String = operands.clone().map(|own| format!(", const {read}* {own}")).collect();
    let passed: String = operands.map(|own| format!(", {own}")).collect();
    let source = format!(
        "typedef long long index_t;\ntypedef {real} Real;\n{}\n{}\n\
         extern \"C\" __global__ void {name}(int first, {made}* result{parameters}) {{\n    \
         run{template}(first, result{passed});\n}}\n",
        instance.constants,
        instance.files.join("\n"),
    );
    let first = if kernel.moves.is_empty() { Argument::Int(0) } else { Argument::Move(0) };
    let arrays = kernel.results().chain(dense.operands.iter().copied()).map(Argument::Array);
    let (blocks, threads) =
        ([1, 1, instance.launches[0].blocks], [1, 1, instance.launches[0].threads]);
    Code {
        source,
        arguments: [first].into_iter().chain(arrays).collect(),
        entries: vec![Entry { name, blocks, threads, shared: 0, round: 0 }],
    }
}
