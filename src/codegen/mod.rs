//! A plan's kernels as CUDA source text. It needs no GPU.
//!
//! Each kernel is a module of its own, with its sizes baked in: constants, then the helpers, the
//! generated `struct Fused`, a template from `kernels/`, and the entry points. No text of the
//! user's gets into it. A user's own kernel is a module apart, and dense routines have no `Fused`.

mod custom;
mod dense;
mod fused;
mod lines;
mod projectors;
mod templates;

use std::fmt::{Display, Write};

use crate::data::{Shape, elements};
use crate::graph::{Primitive, Statement, Value};
use crate::plan::{Core, Kernel, Plan, Step};

/// The text of a file in `kernels/`.
macro_rules! kernel_file {
    ($name:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/", $name))
    };
}
use kernel_file;

/// The one kernel that belongs to no plan.
pub(crate) const STRIDED_COPY: &str = kernel_file!("strided.cu");

/// One kernel's module.
pub(crate) struct Code {
    pub source: String,
    /// Those of every entry point.
    pub arguments: Vec<Argument>,
    /// Launched in this order.
    pub entries: Vec<Entry>,
}

#[derive(Clone, Copy)]
pub(crate) enum Argument {
    /// The address of the loops' counters.
    Counters,
    /// That of the NaN check's alarm.
    Alarm,
    /// An `int` to add to the innermost counter.
    Trip,
    Array(Value),
    Int(i32),
    /// The entry's `round`.
    Round,
    /// The tile's number in one of the kernel's `moves`.
    Move(usize),
}

/// Its sizes are along CUDA's `(z, y, x)`.
#[derive(Clone)]
pub(crate) struct Entry {
    pub name: String,
    pub blocks: Shape,
    pub threads: Shape,
    /// The bytes of its `extern __shared__` array.
    pub shared: usize,
    pub round: i32,
}

/// A template with its tile sizes chosen.
struct Instance {
    files: Vec<&'static str>,
    constants: String,
    launches: Vec<Launch>,
    /// If the launches are repeated, how often. Their functions then take the round's number.
    rounds: Option<usize>,
}

/// One of a template's functions.
#[derive(Clone, Copy)]
struct Launch {
    function: &'static str,
    blocks: usize,
    threads: usize,
    /// The bytes of its `extern __shared__` array.
    shared: usize,
    /// How many blocks should fit on a multiprocessor, which bounds the registers.
    resident: usize,
}

impl Instance {
    fn new(files: &[&'static str], threads: usize, resident: usize, blocks: usize) -> Self {
        let launches = vec![Launch { function: "run", blocks, threads, shared: 0, resident }];
        Self { files: files.into(), constants: String::new(), launches, rounds: None }
            .int("THREADS", threads)
    }

    fn shared(mut self, bytes: usize) -> Self {
        self.launches[0].shared = bytes;
        self
    }

    /// Launches another function after `run`, with as many threads.
    fn then(mut self, function: &'static str, blocks: usize) -> Self {
        self.launches.push(Launch { function, blocks, shared: 0, ..self.launches[0] });
        self
    }

    fn constant(mut self, kind: &str, name: &str, value: impl Display) -> Self {
        writeln!(self.constants, "constexpr {kind} {name} = {value};")
            .expect("writing to a string");
        self
    }

    fn int(self, name: &str, value: usize) -> Self {
        self.constant("int", name, value)
    }

    fn ints<const N: usize>(self, names: [impl AsRef<str>; N], values: [usize; N]) -> Self {
        names
            .iter()
            .zip(values)
            .fold(self, |instance, (name, value)| instance.int(name.as_ref(), value))
    }

    /// `NAME_0`, `NAME_1` and `NAME_2`.
    fn per_axis(self, name: &str, values: [usize; 3]) -> Self {
        self.ints([0, 1, 2].map(|axis| format!("{name}_{axis}")), values)
    }

    fn float(self, name: &str, value: f64) -> Self {
        self.constant("float", name, literal(value as f32))
    }

    fn flag(self, name: &str, value: bool) -> Self {
        self.constant("bool", name, value)
    }
}

impl Plan {
    /// Each kernel's CUDA source, in the order of the steps. What a library or a host step
    /// does has none.
    pub fn cuda_sources(&self) -> Vec<String> {
        generate(self).into_iter().map(|(_, code)| code.source).collect()
    }
}

/// Each kernel's code, under its step's id.
pub(crate) fn generate(plan: &Plan) -> Vec<(usize, Code)> {
    generate_for(plan, |_| true)
}

/// The same for the steps that are `wanted`.
pub(crate) fn generate_for(plan: &Plan, wanted: impl Fn(&Step) -> bool) -> Vec<(usize, Code)> {
    fn walk<'a>(block: &'a [Statement<Step>], depth: usize, all: &mut Vec<(&'a Step, usize)>) {
        for statement in block {
            match statement {
                Statement::Step(step) => all.push((step, depth)),
                Statement::Loop(inner) => {
                    walk(&inner.body, depth + usize::from(inner.tiles.is_none()), all)
                }
            }
        }
    }
    let mut all = Vec::new();
    walk(&plan.body, 0, &mut all);
    all.retain(|(step, _)| wanted(step) && !step.action.is_foreign());
    let of =
        |(step, depth): (&Step, usize)| Some((step.id, code(plan, step.action.kernel()?, depth)));
    all.into_iter().filter_map(of).collect()
}

/// `depth` is the number of loops with counters around the kernel.
fn code(plan: &Plan, kernel: &Kernel, depth: usize) -> Code {
    let instance = match &kernel.core {
        Core::Map | Core::Assign { .. } => templates::map(plan, kernel),
        &Core::Reduce { shape, parts, .. } => templates::reduce(plan, kernel, shape, parts),
        Core::Project(project) => projectors::choose(plan, kernel, project),
        Core::Primitive(call) => match &call.primitive {
            Primitive::Filter(_) => templates::filter(plan, kernel),
            &Primitive::Lines(own) => lines::instance(plan, kernel, own, &call.operands),
            Primitive::Custom(own) => return custom::code(own, kernel, &call.operands),
            Primitive::Host(_) => unreachable!("it has no code"),
        },
        Core::Dense(own) => return dense::code(kernel, own),
    };
    let fused = fused::Fused::new(plan, kernel, depth);

    // Templates form offsets a little past an array's end.
    let largest = fused
        .arguments()
        .map(|value| plan.layout(value).span())
        .fold(elements(kernel.domain), usize::max);
    let index_type = if largest < (1 << 31) - (1 << 24) { "int" } else { "long long" };
    let mut source = format!(
        "typedef {index_type} index_t;\n{}\n{}\n{fused}",
        instance.constants,
        kernel_file!("common.cuh")
    );
    source.extend(instance.files.iter().flat_map(|file| ["\n", file]));

    let mut entries = Vec::new();
    for &Launch { function, blocks, threads, shared, resident } in &instance.launches {
        let name = format!("{}_{function}", kernel.name());
        let bounds = format!("__launch_bounds__({threads}, {resident})");
        source += &format!(
            "\nextern \"C\" __global__ void {bounds} {name}{}",
            fused.entry_point(function, instance.rounds.is_some())
        );
        entries.push(Entry {
            name,
            blocks: [1, 1, blocks],
            threads: [1, 1, threads],
            shared,
            round: 0,
        });
    }
    let rounds = 0..instance.rounds.unwrap_or(1) as i32;
    let entries =
        rounds.flat_map(|round| entries.iter().map(move |own| Entry { round, ..own.clone() }));
    let arguments = [Argument::Counters, Argument::Trip]
        .into_iter()
        .chain(instance.rounds.map(|_| Argument::Round))
        .chain((0..kernel.moves.len()).map(Argument::Move))
        .chain(fused.arguments().map(Argument::Array))
        .chain(kernel.checks().take(1).map(|_| Argument::Alarm));
    Code { source, arguments: arguments.collect(), entries: entries.collect() }
}

/// An exact C++ expression for a number.
fn literal(number: f32) -> String {
    if number.is_finite() {
        format!("{number:e}f")
    } else {
        format!("__int_as_float({:#x})", number.to_bits())
    }
}
