//! Writes `struct Fused`: a kernel's pointers and its elementwise arithmetic.

use std::fmt;

use super::literal;
use crate::graph::{Arithmetic, Value};
use crate::plan::{Core, Expr, Kernel, Plan, Subset};

pub(super) struct Fused<'a> {
    plan: &'a Plan,
    kernel: &'a Kernel,
    depth: usize,
    pointers: Vec<Pointer>,
}

struct Pointer {
    name: String,
    value: Value,
    written: bool,
}

impl Pointer {
    fn kind(&self) -> &'static str {
        if self.written { "float*" } else { "const float*" }
    }
}

impl<'a> Fused<'a> {
    pub fn new(plan: &'a Plan, kernel: &'a Kernel, depth: usize) -> Self {
        let mut named = vec![("result", kernel.result, true)];
        match &kernel.core {
            Core::Map => {}
            Core::Reduce { partials, .. } => {
                named.extend(partials.map(|partials| ("partials", partials, true)))
            }
            Core::Filter { spectra, .. } => named.push(("spectra", *spectra, false)),
            Core::Project(project) => {
                named.extend([("source", project.source, false), ("views", project.views, false)])
            }
        }
        let pointers = named.into_iter().map(|(name, value, written)| Pointer {
            name: name.into(),
            value,
            written,
        });
        let mut fused = Self { plan, kernel, depth, pointers: pointers.collect() };
        for read in kernel.reads() {
            if fused.find(read.value).is_none() {
                let name = format!("operand{}", fused.pointers.len());
                fused.pointers.push(Pointer { name, value: read.value, written: false });
            }
        }
        fused
    }

    /// A buffer has one pointer, so that all are `__restrict__` even when updated in place.
    fn find(&self, value: Value) -> Option<&str> {
        let buffer = |value| self.plan.arrays[value].buffer;
        self.pointers
            .iter()
            .find(|pointer| buffer(pointer.value) == buffer(value))
            .map(|pointer| pointer.name.as_str())
    }

    fn pointer(&self, value: Value) -> &str {
        self.find(value).expect("every read has a pointer")
    }

    pub fn arguments(&self) -> impl Iterator<Item = Value> + '_ {
        self.pointers.iter().map(|pointer| pointer.value)
    }

    /// The parameters and body of a kernel that calls a template's function.
    pub fn entry_point(&self, function: &str) -> String {
        let parameter =
            |pointer: &Pointer| format!(",\n    {} __restrict__ {}", pointer.kind(), pointer.name);
        let parameters: String = self.pointers.iter().map(parameter).collect();
        let names: Vec<&str> = self.pointers.iter().map(|pointer| pointer.name.as_str()).collect();
        format!(
            "(\n    const int* __restrict__ counters, int trip{parameters}) {{\n    \
             {function}(Fused{{counters, trip, {}}});\n}}\n",
            names.join(", ")
        )
    }

    /// An array's element at `(first, i1, i2)`.
    fn element(&self, value: Value, first: &str) -> String {
        let terms = [first, "i1", "i2"].into_iter().zip(self.plan.layout(value).strides());
        let terms: Vec<String> = terms
            .filter(|&(_, stride)| stride > 0)
            .map(|(index, stride)| format!("index_t({index}) * {stride}"))
            .collect();
        format!(
            "{}[{}]",
            self.pointer(value),
            if terms.is_empty() { "0".into() } else { terms.join(" + ") }
        )
    }

    /// The view in a slot of the current subset, or -1.
    fn view(&self, subset: &Subset, slot: &str) -> String {
        let ahead = if subset.depth + 1 == self.depth { " + trip" } else { "" };
        let (table, slots) = (self.pointer(subset.table), subset.subsets.slots());
        let slot = if slots == 1 { "0" } else { slot };
        format!("int({table}[(counters[{}]{ahead}) * {slots} + {slot}])", subset.depth)
    }

    fn expression(&self, expr: &Expr) -> String {
        match expr {
            Expr::Constant(number) => literal(*number),
            Expr::Coordinate(axis) => format!("i{axis}"),
            Expr::Load(value) => self.element(*value, "i0"),
            Expr::Select(value, subset) => {
                let view = self.view(subset, "i0");
                format!("{view} < 0 ? 0.0f : {}", self.element(*value, &view))
            }
            Expr::Projected => "projected".into(),
            Expr::Coverage => "coverage".into(),
            Expr::Map(arithmetic, operands) => {
                let fill =
                    |text: String, (hole, operand)| text.replace(hole, &format!("t{operand}"));
                ["$a", "$b", "$c"].into_iter().zip(operands).fold(pattern(*arithmetic).into(), fill)
            }
        }
    }
}

fn pattern(arithmetic: Arithmetic) -> &'static str {
    match arithmetic {
        Arithmetic::Copy => "$a",
        Arithmetic::Neg => "-$a",
        Arithmetic::Abs => "fabsf($a)",
        Arithmetic::Sqrt => "sqrtf($a)",
        Arithmetic::Exp => "expf($a)",
        Arithmetic::Ln => "logf($a)",
        Arithmetic::Add => "$a + $b",
        Arithmetic::Sub => "$a - $b",
        Arithmetic::Mul => "$a * $b",
        Arithmetic::Div => "$a / $b",
        Arithmetic::DivOrZero => "$b == 0.0f ? 0.0f : $a / $b",
        Arithmetic::Min => "fminf($a, $b)",
        Arithmetic::Max => "fmaxf($a, $b)",
        Arithmetic::Less => "$a < $b",
        Arithmetic::LessOrEqual => "$a <= $b",
        Arithmetic::Equal => "$a == $b",
        Arithmetic::Choose => "$a != 0.0f ? $b : $c",
    }
}

impl fmt::Display for Fused<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "struct Fused {{\n    const int* counters;\n    int trip;")?;
        for pointer in &self.pointers {
            writeln!(f, "    {} {};", pointer.kind(), pointer.name)?;
        }
        match &self.kernel.core {
            Core::Reduce { partials: None, .. } => writeln!(f, "    float* partials = nullptr;")?,
            Core::Project(project) => {
                let view = project
                    .subset
                    .as_ref()
                    .map_or("slot".into(), |subset| self.view(subset, "slot"));
                writeln!(f, "\n    INLINE int view(int slot) const {{ return {view}; }}")?;
            }
            _ => {}
        }
        writeln!(
            f,
            "\n    INLINE float element(int i0, int i1, int i2, float projected, float coverage) \
             const {{"
        )?;
        for (index, expr) in self.kernel.exprs.iter().enumerate() {
            writeln!(f, "        const float t{index} = {};", self.expression(expr))?;
        }
        writeln!(f, "        return t{};\n    }}", self.kernel.exprs.len() - 1)?;
        writeln!(f, "\n    INLINE void store(int i0, int i1, int i2, float value) const {{")?;
        writeln!(f, "        {} = value;\n    }}\n}};", self.element(self.kernel.result, "i0"))
    }
}
