//! Writes `struct Fused`: a kernel's pointers and its elementwise arithmetic.

use std::fmt;

use itertools::Itertools;

use super::literal;
use crate::data::Element;
use crate::graph::{Arithmetic, Boundary, Shift, Value};
use crate::plan::{Check, Core, Expr, Kernel, Plan, Site, Subset};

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

impl<'a> Fused<'a> {
    pub fn new(plan: &'a Plan, kernel: &'a Kernel, depth: usize) -> Self {
        let mut named = Vec::new();
        match &kernel.core {
            Core::Map | Core::Assign { .. } | Core::Dense(_) => {}
            Core::Reduce { partials, .. } => {
                named.extend(partials.map(|partials| ("partials", partials, true)))
            }
            Core::Primitive(call) => {
                named.extend(call.table.map(|table| ("table", table, false)));
                let operands = ["source", "positions"].into_iter().zip(&call.operands);
                named.extend(operands.map(|(name, &operand)| (name, operand, false)));
            }
            Core::Project(project) => {
                named.extend([("source", project.source, false), ("views", project.views, false)]);
                named.extend(project.workspace.map(|workspace| ("workspace", workspace, true)))
            }
        }
        let pointers = named.into_iter().map(|(name, value, written)| Pointer {
            name: name.into(),
            value,
            written,
        });
        let results = kernel.results().enumerate().map(|(index, value)| Pointer {
            name: format!("result{index}"),
            value,
            written: true,
        });
        let mut fused = Self { plan, kernel, depth, pointers: results.chain(pointers).collect() };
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

    fn kind(&self, pointer: &Pointer) -> &'static str {
        match self.plan.layout(pointer.value).element {
            _ if pointer.written => "float*",
            Element::U16 => "const unsigned short*",
            Element::F32 | Element::F64 | Element::I64 => "const float*",
        }
    }

    fn pointer(&self, value: Value) -> &str {
        self.find(value).expect("every read has a pointer")
    }

    pub fn arguments(&self) -> impl Iterator<Item = Value> + '_ {
        self.pointers.iter().map(|pointer| pointer.value)
    }

    /// The parameters and body of a kernel that calls a template's function.
    pub fn entry_point(&self, function: &str, has_rounds: bool) -> String {
        let (declared, round) = if has_rounds { (", int round", ", round") } else { ("", "") };
        let parameter = |pointer: &Pointer| {
            format!(",\n    {} __restrict__ {}", self.kind(pointer), pointer.name)
        };
        let moves = (0..self.kernel.moves.len()).map(|index| format!("move{index}"));
        let mut parameters: String = (moves.clone().map(|name| format!(", int {name}")))
            .chain(self.pointers.iter().map(parameter))
            .collect();
        let names =
            moves.chain(self.pointers.iter().map(|pointer| pointer.name.clone())).join(", ");
        // A kernel is in one loop, so all its checks count on the same trips.
        let body = match self.kernel.outputs.iter().find_map(|output| output.check) {
            None => format!("{function}(Fused{{counters, trip, {names}}}{round});"),
            Some(Check { trip, .. }) => {
                parameters += ",\n    float* alarm";
                let is_due =
                    trip.map(|[depth, trip]| format!(" && {} == {trip}", self.counter(depth)));
                format!(
                    "float nan_check = 0;\n    \
                     {function}(Fused{{counters, trip, {names}, nan_check}}{round});\n    \
                     if (nan_check != nan_check{}) *alarm = nan_check;",
                    is_due.unwrap_or_default()
                )
            }
        };
        format!(
            "(\n    const int* __restrict__ counters, int trip{declared}{parameters}) {{\n    {body}\n}}\n"
        )
    }

    /// An array's element at these indices.
    fn element(&self, value: Value, indices: [String; 3]) -> String {
        let terms = indices.into_iter().zip(self.plan.layout(value).strides());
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
        let (table, slots) = (self.pointer(subset.table), subset.subsets.slots());
        let slot = if slots == 1 { "0" } else { slot };
        if subset.subsets.count() == 1 {
            return format!("int({table}[{slot}])");
        }
        format!("int({table}[({}) * {slots} + {slot}])", self.counter(subset.depth))
    }

    fn counter(&self, depth: usize) -> String {
        format!("counters[{depth}]{}", if depth + 1 == self.depth { " + trip" } else { "" })
    }

    fn expression(&self, expr: &Expr) -> String {
        match expr {
            Expr::Constant(number) => literal(*number),
            Expr::Coordinate(axis, site) => indices(site)[*axis].clone(),
            Expr::Load(value, site) => self.element(*value, indices(site)),
            Expr::Select(value, subset, site) => {
                let [slot, row, column] = indices(site);
                let view = self.view(subset, &slot);
                format!("{view} < 0 ? 0.0f : {}", self.element(*value, [view.clone(), row, column]))
            }
            Expr::Inside(shift, site) => {
                format!("within({}, {})", shifted(&indices(site)[shift.axis], shift), shift.extent)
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

/// The NaN check of one output. Zero times infinity or NaN is NaN, and unlike a test for each
/// element, that costs a projector's epilogue next to nothing.
fn check(output: usize, Check { skips, .. }: Check) -> String {
    let own = (0..2).filter_map(|axis| Some(format!("if (i{axis} + move{} >= 0) ", skips[axis]?)));
    format!("{}nan_check += 0.0f * outputs.at[{output}];", String::from_iter(own))
}

fn indices(site: &Site) -> [String; 3] {
    let mut indices = ["i0", "i1", "i2"].map(String::from);
    for shift in site {
        let function = if shift.boundary == Boundary::Wrap { "wrapped" } else { "clamped" };
        indices[shift.axis] =
            format!("{function}({}, {})", shifted(&indices[shift.axis], shift), shift.extent);
    }
    indices
}

fn shifted(index: &str, shift: &Shift) -> String {
    let moved = shift.moved.map_or(String::new(), |number| format!(" + move{number}"));
    let Shift { step, per, phase, by, .. } = shift;
    match phase {
        0 => format!("{index}{} + {by}{moved}", shift.times()),
        _ => format!("({index} * {step} + {phase}) / {per} + {by}{moved}"),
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
        Arithmetic::Sin => "sinf($a)",
        Arithmetic::Cos => "cosf($a)",
        Arithmetic::Floor => "floorf($a)",
        Arithmetic::Sign => "$a > 0.0f ? 1.0f : $a < 0.0f ? -1.0f : fabsf($a)",
        Arithmetic::Pow => "powf($a, $b)",
        Arithmetic::Atan => "atanf($a)",
        Arithmetic::Add => "$a + $b",
        Arithmetic::Sub => "$a - $b",
        Arithmetic::Mul => "$a * $b",
        Arithmetic::Div => "$a / $b",
        Arithmetic::DivOrZero => "$b == 0.0f ? 0.0f : $a / $b",
        Arithmetic::Min => "lesser($a, $b)",
        Arithmetic::Max => "greater($a, $b)",
        Arithmetic::Less => "$a < $b",
        Arithmetic::LessOrEqual => "$a <= $b",
        Arithmetic::Equal => "$a == $b",
        Arithmetic::Choose => "$a != 0.0f ? $b : $c",
    }
}

impl fmt::Display for Fused<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kernel, (totals, stored)) = (self.kernel, self.kernel.split_outputs());
        writeln!(f, "struct Outputs {{\n    float at[{}];\n}};\n", kernel.outputs.len())?;
        writeln!(f, "struct Fused {{\n    const int* counters;\n    int trip;")?;
        (0..kernel.moves.len()).try_for_each(|index| writeln!(f, "    int move{index};"))?;
        for pointer in &self.pointers {
            writeln!(f, "    {} {};", self.kind(pointer), pointer.name)?;
        }
        kernel.checks().take(1).try_for_each(|_| writeln!(f, "    float& nan_check;"))?;
        match &self.kernel.core {
            Core::Reduce { partials: None, .. } => writeln!(f, "    float* partials = nullptr;")?,
            Core::Project(project) => {
                let view = project
                    .subset
                    .as_ref()
                    .map_or("slot".into(), |subset| self.view(subset, "slot"));
                writeln!(f, "\n    INLINE int view(int slot) const {{ return {view}; }}")?;
                if let Some(((result, _), subset)) = project.ahead.zip(project.subset.as_ref()) {
                    let (next, table) =
                        (self.counter(subset.depth) + " + 1", self.pointer(subset.table));
                    let (trips, pixel) =
                        (subset.subsets.count(), self.element(result, indices(&Site::new())));
                    writeln!(
                        f,
                        "\n    INLINE int view_ahead() const {{ \
                         return {next} < {trips} ? int({table}[{next}]) : -1; }}\n\
                         \n    INLINE void store_ahead(int i1, int i2, float value) const {{ \
                         {pixel} = value; }}"
                    )?;
                }
            }
            _ => {}
        }
        const INDEX: &str = "int i0, int i1, int i2";
        writeln!(
            f,
            "\n    INLINE Outputs evaluate({INDEX}, float projected = 0, float coverage = 0) \
             const {{"
        )?;
        for (index, expr) in kernel.exprs.iter().enumerate() {
            writeln!(f, "        const float t{index} = {};", self.expression(expr))?;
        }
        let outputs: Vec<String> =
            kernel.outputs.iter().map(|output| format!("t{}", output.expr)).collect();
        writeln!(f, "        return {{{{{}}}}};\n    }}", outputs.join(", "))?;

        if kernel.projector().is_some() {
            writeln!(f, "\n    INLINE void prefetch({INDEX}) const {{")?;
            for expr in &kernel.exprs {
                if let Expr::Load(value, site) = expr
                    && self.plan.layout(*value).shape == kernel.domain
                {
                    writeln!(f, "        into_l2(&{});", self.element(*value, indices(site)))?;
                }
            }
            writeln!(f, "    }}")?;
        }

        for (function, outputs, first) in
            [("store_totals", totals, 0), ("store", stored, totals.len())]
        {
            writeln!(f, "\n    INLINE void {function}({INDEX}, Outputs outputs) const {{")?;
            for (output, index) in outputs.iter().zip(first..) {
                if let Core::Assign { subset, .. } = &kernel.core {
                    writeln!(
                        f,
                        "        i0 = {};\n        if (i0 < 0) return;",
                        self.view(subset, "i0")
                    )?;
                }
                writeln!(
                    f,
                    "        {} = outputs.at[{index}];",
                    self.element(output.value, indices(&Site::new()))
                )?;
                output
                    .check
                    .iter()
                    .try_for_each(|&own| writeln!(f, "        {}", check(index, own)))?;
            }
            writeln!(f, "    }}")?;
        }
        writeln!(f, "\n    SINGLE_OUTPUT\n}};")
    }
}
