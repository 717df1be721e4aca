//! Compiles a plan's kernels, and binds them to its arena.

use std::collections::{HashMap, HashSet};

use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
use cudarc::nvrtc::Ptx;
use rayon::prelude::*;

use super::arena::Arena;
use super::handles::{Call, Parameter};
use super::{During, Gpu, cubins};
use crate::codegen::{self, Argument};
use crate::data::Shape;
use crate::error::{Error, Result};
use crate::graph::steps;
use crate::plan::{ALARM, COUNTERS, Plan};

/// The calls of each step on one device.
pub(super) fn compile(
    gpu: &Gpu,
    device: usize,
    plan: &Plan,
    arena: &Arena,
    warnings: &mut Vec<String>,
) -> Result<HashMap<usize, Vec<Call>>> {
    let (steps, codes) =
        (steps(&plan.body), codegen::generate_for(plan, |step| step.device == device));
    let sources: HashSet<&str> = codes.iter().map(|(_, code)| code.source.as_str()).collect();
    let cubins = sources
        .into_par_iter()
        .map(|source| Ok((source, cubins::cubin(&gpu.nvrtc, source, gpu.architecture)?)));
    let mut modules = HashMap::new();
    for (source, (cubin, warning)) in cubins.collect::<Result<Vec<_>>>()? {
        warnings.extend(warning.filter(|warning| !warnings.contains(warning)));
        modules.insert(
            source,
            gpu.context.load_module(Ptx::from_binary(cubin)).allocating(
                &gpu.context,
                arena.bytes(),
                "loading a kernel",
            )?,
        );
    }
    let parameter = |step: usize, argument: Argument, round: i32| match argument {
        Argument::Counters => Parameter::Offset(COUNTERS),
        Argument::Alarm => Parameter::Offset(ALARM),
        Argument::Trip => Parameter::Trip,
        Argument::Array(value) => {
            let at = |tile| plan.address_for(value, steps[step], tile).offset;
            let offset =
                |tile| arena.address(at(tile), plan.layout(value).bytes()) - arena.address(0, 0);
            match plan.buffer(value).views.is_empty() {
                true => Parameter::Offset(offset(0)),
                false => Parameter::Views((0..steps[step].tile_count()).map(offset).collect()),
            }
        }
        Argument::Int(number) => Parameter::Int(number),
        Argument::Round => Parameter::Int(round),
        Argument::Move(index) => Parameter::Moves(steps[step].kernel().moves[index].clone()),
    };
    let xyz = |[z, y, x]: Shape| [x, y, z].map(|count| count as u32);
    let mut calls: HashMap<usize, Vec<Call>> = HashMap::new();
    for (step, code) in &codes {
        for entry in &code.entries {
            if i32::try_from(entry.blocks[2]).is_err() {
                return Err(Error::Device(format!(
                    "`{}` needs over 2^31 blocks; use a smaller array",
                    entry.name
                )));
            }
            let function = modules[code.source.as_str()]
                .load_function(&entry.name)
                .during(&format!("looking for the kernel `{}`", entry.name))?;
            function
                .set_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, entry.shared as i32)
                .map_err(|_| {
                    Error::Device(format!(
                        "the {} has too little shared memory for `{}`; compile the plan for this \
                         device's own target",
                        gpu.model, entry.name
                    ))
                })?;
            calls.entry(*step).or_default().push(Call {
                function,
                shared_bytes: entry.shared as u32,
                blocks: xyz(entry.blocks),
                threads: xyz(entry.threads),
                parameters: code
                    .arguments
                    .iter()
                    .map(|&argument| parameter(*step, argument, entry.round))
                    .collect(),
            });
        }
    }
    Ok(calls)
}
