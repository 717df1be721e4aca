//! Writes each group as a kernel, with the uploads and downloads around them.

use std::collections::HashMap;

use super::checks;
use super::groups::{Group, Groups};
use crate::data::{Element, Shape};
use crate::geometry::{Subsets, System};
use crate::graph::{
    Arithmetic, Block, Boundary, Carry, Fusion, Loop, Node, Op, Primitive, Program, Routine,
    Shared, Statement, Value,
};
use crate::passes::draft::{Draft, reduction};
use crate::plan::{
    Action, Call, Core, Dense, DeviceKind, Exchange, Expr, Kernel, Layout, Output, Project, Role,
    Site, Stored, Subset, Transfer, Whole,
};

pub(super) fn emit(program: &Program, groups: &Groups, kind: DeviceKind, draft: Draft) -> Draft {
    let mut emitter = Emitter {
        program,
        groups,
        kind,
        draft,
        arrays: HashMap::new(),
        inputs: HashMap::new(),
        seconds: HashMap::new(),
        tables: HashMap::new(),
        open: vec![Vec::new()],
        depths: HashMap::new(),
    };
    emitter.block(&program.body);
    for (name, value) in &program.outputs {
        let from = emitter.array(*value, Stored::Leaves);
        let download =
            Transfer::all(Whole::Output(name.clone()), from, emitter.draft.layouts[from]);
        emitter.open[0].push(Statement::Step(Action::Store(download)));
    }
    Draft { body: emitter.open.swap_remove(0), ..emitter.draft }
}

/// Constants that kernels read, each uploaded once.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Table {
    Views(Shared<System>),
    Subsets(Shared<Subsets>),
    Primitive(Primitive),
}

struct Emitter<'a> {
    program: &'a Program,
    groups: &'a Groups,
    kind: DeviceKind,
    draft: Draft,
    /// The draft's array for each of the graph's values that has been stored.
    arrays: HashMap<Value, Value>,
    /// Likewise for each input, in its own type.
    inputs: HashMap<Value, Value>,
    /// Likewise for each factorization's second result.
    seconds: HashMap<Value, Value>,
    tables: HashMap<Table, Value>,
    /// The blocks being written, outermost first.
    open: Vec<Block<Action>>,
    /// The depth of each value's definition. A counter has its loop's.
    depths: HashMap<Value, usize>,
}

/// One kernel's expressions so far.
#[derive(Default)]
struct Exprs {
    list: Vec<Expr>,
    of: HashMap<(Value, Site), usize>,
}

impl Exprs {
    fn push(&mut self, expr: Expr) -> usize {
        self.list.push(expr);
        self.list.len() - 1
    }
}

impl Emitter<'_> {
    fn new_array(&mut self, shape: Shape, element: Element) -> Value {
        self.draft.layouts.insert(Layout::row_major(shape).of(element))
    }

    /// Notes which of the graph's values an array holds.
    fn holds(&mut self, array: Value, value: Value) {
        self.draft.sources.insert(array, value);
        self.draft.layouts[array].origin = self.program.nodes[value].origin;
    }

    fn define(&mut self, value: Value) -> Value {
        let node = &self.program.nodes[value];
        let array = self.new_array(node.shape, node.op.element());
        self.arrays.insert(value, array);
        self.holds(array, value);
        array
    }

    fn block(&mut self, block: &Block<Value>) {
        let depth = self.open.len() - 1;
        for statement in block {
            match statement {
                &Statement::Step(value) => {
                    self.depths.insert(value, depth);
                    if let Some(group) = self.groups.groups.get(value) {
                        let kernel = self.kernel(value, group);
                        self.open[depth].push(Statement::Step(Action::Launch(kernel)));
                    } else if let Some(exchange) = self.exchange(value) {
                        self.open[depth].push(Statement::Step(Action::Exchange(exchange)));
                    }
                }
                Statement::Loop(inner) => {
                    let inner = self.repeat(inner, depth);
                    self.open[depth].push(Statement::Loop(inner));
                }
            }
        }
    }

    fn exchange(&mut self, value: Value) -> Option<Exchange> {
        let node = &self.program.nodes[value];
        match node.op {
            Op::Send(message) => {
                let array = self.array(node.operands[0], Stored::Gathered);
                Some(Exchange::new(Role::Send, message, array))
            }
            Op::Receive(message) => Some(Exchange::new(Role::Receive, message, self.define(value))),
            _ => None,
        }
    }

    fn repeat(&mut self, inner: &Loop<Value>, depth: usize) -> Loop<Action> {
        self.depths.insert(inner.counter, depth);
        let mut starts = Vec::new();
        for carry in &inner.carries {
            // The loop overwrites its state, so a constant is better made afresh than copied.
            let initial = match self.program.nodes[carry.initial].describe().fusion {
                Fusion::Repeated => {
                    let array = self.fill(carry.initial, depth, Stored::Leaves);
                    self.draft.layouts[array].origin = self.program.nodes[carry.current].origin;
                    array
                }
                _ => self.array(carry.initial, Stored::Leaves),
            };
            starts.push((initial, self.define(carry.current)));
        }
        self.open.push(Vec::new());
        self.block(&inner.body);
        let mut carries = Vec::new();
        let state = inner.watch.as_ref().map_or(0, |watch| watch.state);
        for (carry, (initial, current)) in inner.carries.iter().zip(starts) {
            let mut next = self.array(carry.next, Stored::Leaves);
            if carries.len() < state {
                next = self.checked(next, carry, depth);
            }
            carries.push(Carry { initial, current, next, last: self.define(carry.last) });
        }
        let body = self.open.pop().expect("pushed above");
        Loop {
            trips: inner.trips,
            counter: self.define(inner.counter),
            carries,
            segments: inner.segments.clone(),
            watch: inner.watch.clone(),
            tiles: None,
            body,
        }
    }

    /// The next value of a part of a solver's state, once it has its NaN check.
    fn checked(&mut self, next: Value, carry: &Carry, depth: usize) -> Value {
        let source = if carry.next == carry.current { carry.initial } else { carry.next };
        if self.program.nodes[source].constant().is_some_and(f32::is_finite)
            || checks::attach(&mut self.open[depth + 1], next, depth)
        {
            return next;
        }
        let copy = self.draft.layouts.insert(self.draft.layouts[next]);
        self.holds(copy, carry.next);
        self.open[depth + 1].push(self.draft.copy(next, copy, Stored::Checked));
        checks::attach(&mut self.open[depth + 1], copy, depth);
        copy
    }

    /// The array that holds a value. An input or a constant is stored only when a step first needs
    /// it in memory.
    fn array(&mut self, value: Value, why: Stored) -> Value {
        if let Some(&array) = self.arrays.get(&value) {
            return array;
        }
        let node = &self.program.nodes[value];
        let array = match &node.op {
            Op::Input(_) => match self.loaded(value) {
                array if self.draft.layouts[array].element == Element::F32 => array,
                _ => self.fill(value, 0, why),
            },
            Op::Table(numbers) => {
                self.upload(Whole::Table("table", numbers.clone()), Layout::row_major(node.shape))
            }
            Op::Second(_) => self.seconds[&node.operands[0]],
            _ => self.fill(value, self.depths[&value], why),
        };
        self.arrays.insert(value, array);
        self.holds(array, value);
        array
    }

    /// The same for elementwise arithmetic, which reads counts as they are.
    fn loaded(&mut self, value: Value) -> Value {
        let node = &self.program.nodes[value];
        let Op::Input(name) = &node.op else { return self.array(value, Stored::Gathered) };
        if !self.inputs.contains_key(&value) {
            let element = self.program.storage.get(name).copied().unwrap_or_default().element;
            let layout = Layout::row_major(node.shape).of(element);
            let array = self.upload(Whole::Input(name.clone()), layout);
            self.inputs.insert(value, array);
            self.holds(array, value);
        }
        self.inputs[&value]
    }

    fn upload(&mut self, from: Whole, layout: Layout) -> Value {
        let to = self.draft.layouts.insert(layout);
        let upload = Transfer::all(from, to, layout);
        self.open[0].push(Statement::Step(Action::Fetch(upload)));
        to
    }

    /// Stores a repeated value, in the open block at `depth`.
    fn fill(&mut self, value: Value, depth: usize, stored: Stored) -> Value {
        let mut exprs = Exprs::default();
        let expr = self.expr(value, Site::new(), value, &mut exprs);
        let domain = self.program.nodes[value].shape;
        let result = self.new_array(domain, Element::F32);
        self.holds(result, value);
        let outputs = vec![Output::new(result, expr, stored)];
        let kernel = Kernel::new(domain, exprs.list, Core::Map, outputs);
        self.open[depth].push(Statement::Step(Action::Launch(kernel)));
        result
    }

    /// None for a primitive that has no constants.
    fn table(&mut self, table: Table) -> Option<Value> {
        if let Some(&array) = self.tables.get(&table) {
            return Some(array);
        }
        let (name, numbers) = match &table {
            Table::Views(system) => ("views", bytemuck::cast_slice(&system.views).to_vec()),
            Table::Primitive(primitive) => primitive.table()?,
            Table::Subsets(subsets) => ("subsets", subsets.table()),
        };
        let layout = Layout::row_major([1, 1, numbers.len()]);
        let array = self.upload(Whole::Table(name, Shared(numbers.into())), layout);
        self.tables.insert(table, array);
        Some(array)
    }

    fn views(&mut self, system: &Shared<System>) -> Value {
        self.table(Table::Views(system.clone())).expect("a system has views")
    }

    fn subset(&mut self, subsets: &Shared<Subsets>, counter: Value) -> Subset {
        Subset {
            subsets: subsets.clone(),
            table: self.table(Table::Subsets(subsets.clone())).expect("subsets have a table"),
            depth: self.depths[&counter],
        }
    }

    fn kernel(&mut self, root: Value, group: &Group) -> Kernel {
        let node = &self.program.nodes[root];
        if let (Op::Assign(subsets), &[whole, part, counter]) = (&node.op, &node.operands[..]) {
            let [whole, part] = [whole, part].map(|own| self.array(own, Stored::Gathered));
            let core = Core::Assign { whole, subset: self.subset(subsets, counter) };
            let shape = self.draft.layouts[part].shape;
            return Kernel { core, ..Kernel::copy(part, self.define(root), shape, group.stored) };
        }
        let element =
            if node.describe().fusion == Fusion::TakesPrologue { node.operands[0] } else { root };
        let mut exprs = Exprs::default();
        let expr = self.expr(element, Site::new(), root, &mut exprs);
        let core = group.core.map_or(Core::Map, |core| self.core(core, group.domain));
        let reduction = if let Op::Reduce(reduction, _) = node.op { Some(reduction) } else { None };
        let mut outputs =
            vec![Output { reduction, ..Output::new(self.define(root), expr, group.stored) }];
        if let Op::Dense(routine, precision) = &node.op
            && let Some(element) = routine.second(*precision)
        {
            let value = self.new_array([node.shape[0], 1, 1], element);
            self.seconds.insert(root, value);
            outputs.push(Output { value, ..outputs[0] });
        }
        Kernel::new(group.domain, exprs.list, core, outputs)
    }

    fn core(&mut self, value: Value, domain: Shape) -> Core {
        let node = &self.program.nodes[value];
        match &node.op {
            Op::Reduce(..) => reduction(domain, node.shape, 1, &mut self.draft.layouts),
            Op::Project(projection) => Core::Project(Project {
                projection: projection.clone(),
                origin: node.origin,
                source: self.array(node.operands[0], Stored::Gathered),
                views: self.views(&projection.system),
                subset: projection
                    .subsets
                    .as_ref()
                    .map(|subsets| self.subset(subsets, node.operands[1])),
                ahead: None,
                workspace: (projection.workspace(self.kind.slices_at_once()))
                    .map(|shape| self.new_array(shape, Element::F32)),
            }),
            Op::Primitive(primitive) => Core::Primitive(Call {
                primitive: primitive.clone(),
                operands: self.operands_in_memory(node),
                table: self.table(Table::Primitive(primitive.clone())),
            }),
            &Op::Dense(ref routine, precision) => {
                let operands = match routine {
                    Routine::Normal(system) => vec![self.views(system)],
                    _ => self.operands_in_memory(node),
                };
                let (routine, shape) = (routine.clone(), [domain[1] * domain[2], domain[0]]);
                let mut dense = Dense {
                    routine,
                    precision,
                    shape,
                    operands,
                    workspaces: Vec::new(),
                    distribution: None,
                };
                let workspace = dense.workspace(self.kind);
                dense.workspaces.extend(workspace.map(|shape| self.new_array(shape, Element::F32)));
                Core::Dense(dense)
            }
            _ => unreachable!("no other operation is a core"),
        }
    }

    fn operands_in_memory(&mut self, node: &Node) -> Vec<Value> {
        let Fusion::Alone(reason) = node.describe().fusion else { return Vec::new() };
        node.operands.iter().map(|&operand| self.array(operand, Stored::Unfused(reason))).collect()
    }

    /// Adds a value to `root`'s kernel, after its operands. The size limit bounds the recursion.
    fn expr(&mut self, value: Value, mut site: Site, root: Value, exprs: &mut Exprs) -> usize {
        let node = &self.program.nodes[value];
        let is_member = self.groups.roots.get(value) == Some(&root);
        // A shift along a broadcast axis finds the same element.
        site.retain(|shift| node.shape[shift.axis] > 1 && node.constant().is_none());
        let key = (value, site.clone());
        if let Some(&index) = exprs.of.get(&key) {
            return index;
        }
        let expr = match &node.op {
            Op::Constant(bits) => Expr::Constant(bits.get()),
            &Op::Coordinate(axis) => Expr::Coordinate(axis, site),
            Op::Select(subsets) => {
                let all = self.loaded(node.operands[0]);
                Expr::Select(all, self.subset(subsets, node.operands[1]), site)
            }
            &Op::Shift(shift) if is_member => {
                let moved =
                    self.expr(node.operands[0], [&site[..], &[shift]].concat(), root, exprs);
                if shift.boundary != Boundary::Zero {
                    return moved;
                }
                let (inside, zero) =
                    (exprs.push(Expr::Inside(shift, site)), exprs.push(Expr::Constant(0.0)));
                Expr::Map(Arithmetic::Choose, vec![inside, moved, zero])
            }
            &Op::Map(arithmetic) if is_member => {
                let operands = node
                    .operands
                    .iter()
                    .map(|&operand| self.expr(operand, site.clone(), root, exprs));
                Expr::Map(arithmetic, operands.collect())
            }
            Op::Project(_) if is_member && self.groups.groups[root].coverage == Some(value) => {
                Expr::Coverage
            }
            Op::Project(_) | Op::Primitive(_) | Op::Dense(..) if is_member => Expr::Projected,
            _ => Expr::Load(self.loaded(value), site),
        };
        let index = exprs.push(expr);
        exprs.of.insert(key, index);
        index
    }
}
