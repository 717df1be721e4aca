//! Sizes for the templates that sort, take medians, gather, scatter and resample.

use super::{Instance, kernel_file};
use crate::data::elements;
use crate::graph::{LineRoutine, Lines, Value};
use crate::plan::{Kernel, Plan};

const THREADS: usize = 256;
const LINES: &str = kernel_file!("lines.cuh");

/// So many keys with their indices fit in any card's shared memory.
const LONGEST_SEGMENT: usize = 4096;

/// A median's thread takes this many elements, after it has filled its window.
const STRETCH: usize = 32;

/// A resampling thread makes this many neighbouring elements.
const RUN: usize = 8;

pub(super) fn instance(plan: &Plan, kernel: &Kernel, lines: Lines, operands: &[Value]) -> Instance {
    let (source, count) = (plan.layout(operands[0]), elements(kernel.domain));
    let length = source.shape[lines.axis];
    let new = |file, threads, blocks| Instance::new(&[LINES, file], threads, 1, blocks);
    let strides = |instance: Instance, name: &str, operand: Value| {
        let strides = plan.layout(operand).strides().into_iter().enumerate();
        strides.fold(instance, |instance, (axis, stride)| {
            instance.constant("index_t", &format!("{name}_{axis}"), stride)
        })
    };
    let instance = match lines.routine {
        LineRoutine::Sort | LineRoutine::Ranks => {
            let segment = length.next_power_of_two().clamp(32, LONGEST_SEGMENT);
            let blocks = count / length * length.div_ceil(segment);
            new(kernel_file!("sort.cu"), (segment / 8).max(32), blocks)
                .int("SEGMENT", segment)
                .flag("RANKS", lines.routine == LineRoutine::Ranks)
        }
        LineRoutine::Median(width) => {
            let threads = count / length * length.div_ceil(STRETCH);
            new(kernel_file!("median.cu"), THREADS, threads.div_ceil(THREADS))
                .ints(["WIDTH", "STRETCH"], [width, STRETCH])
        }
        LineRoutine::Gather => strides(
            new(kernel_file!("gather.cu"), THREADS, count.div_ceil(THREADS)),
            "POSITIONS",
            operands[1],
        ),
        LineRoutine::Scatter => {
            let blocks = (count / kernel.domain[lines.axis]).div_ceil(THREADS);
            let instance =
                strides(new(kernel_file!("scatter.cu"), THREADS, blocks), "POSITIONS", operands[1]);
            strides(instance, "RESULT", kernel.outputs[0].value)
        }
        LineRoutine::Resample { transposed } => {
            let [planes, rows, columns] = kernel.domain;
            let threads = planes * rows * columns.div_ceil(RUN);
            let instance = Instance::new(
                &[LINES, kernel_file!("resample_rows.cu")],
                THREADS,
                5,
                threads.div_ceil(THREADS),
            );
            strides(instance, "POSITIONS", operands[1])
                .int("RUN", RUN)
                .flag("TRANSPOSED", transposed)
        }
    };
    strides(instance, "SOURCE", operands[0])
        .per_axis("EXTENT", kernel.domain)
        .ints(["AXIS", "LENGTH"], [lines.axis, length])
}
