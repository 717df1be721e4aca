//! Chooses each array's axis order.
//!
//! A projector must read its source in its own order. Copies to and from the host, users' kernels
//! and dense routines need row-major arrays. Any other kernel can read and write any order, but is
//! fastest if all its arrays have the same. So the arrays of one kernel, or of one part of a loop's
//! state, get one order: a projector's, if a projector uses any of them. An array that is wanted in
//! another order is converted once, where it is defined. A message has its own order.

use std::collections::{HashMap, HashSet};

use petgraph::unionfind::UnionFind;
use slotmap::SecondaryMap;

use super::draft::{Draft, reads, results};
use crate::data::{Element, Order};
use crate::graph::{Block, Layouts, Statement, Value, loops, steps};
use crate::plan::{Action, Expr, Kernel, Layout, Role, Stored};

pub(super) fn run(mut draft: Draft) -> Draft {
    let preferred = preferred_orders(&draft);
    let row_major = &host_arrays(&draft.body) | &row_major_results(&draft.body);
    for (value, layout) in &mut draft.layouts {
        if !row_major.contains(&value) {
            layout.order = preferred[value];
        }
    }
    for own in steps(&draft.body).into_iter().filter_map(Action::exchange) {
        if own.role == Role::Receive {
            draft.layouts[own.array].order = own.message.order;
        }
    }
    let mut body = std::mem::take(&mut draft.body);
    let mut converter = Converter { draft, preferred, copies: HashMap::new() };
    converter.redirect(&mut body, false);
    let body = converter.insert(body);
    Draft { body, ..converter.draft }
}

/// What is uploaded, and what a kernel makes only to be downloaded.
fn host_arrays(body: &Block<Action>) -> HashSet<Value> {
    let is_download =
        |statement: &&Statement<Action>| matches!(statement, Statement::Step(Action::Store(_)));
    let read: HashSet<Value> =
        body.iter().filter(|statement| !is_download(statement)).flat_map(reads).collect();
    let host = |statement: &Statement<Action>| match statement {
        Statement::Step(Action::Fetch(upload)) => vec![upload.tile],
        Statement::Step(Action::Launch(kernel)) => {
            kernel.results().filter(|result| !read.contains(result)).collect()
        }
        _ => Vec::new(),
    };
    body.iter().flat_map(host).collect()
}

fn row_major_results(body: &Block<Action>) -> HashSet<Value> {
    let kernels = steps(body).into_iter().filter_map(Action::kernel);
    kernels
        .filter(|kernel| kernel.describe().layouts == Layouts::RowMajor)
        .flat_map(Kernel::results)
        .collect()
}

/// The arrays that a kernel reads or writes at the same index, and that should therefore have one
/// order.
fn companions(kernel: &Kernel, draft: &Draft) -> Vec<Value> {
    let spans_domain = |expr: &Expr| match *expr {
        Expr::Load(value, _) if draft.layouts[value].shape == kernel.domain => Some(value),
        Expr::Select(value, ..) if draft.layouts[value].shape[1..] == kernel.domain[1..] => {
            Some(value)
        }
        _ => None,
    };
    let stored = kernel
        .split_outputs()
        .1
        .iter()
        .filter(|_| kernel.describe().layouts != Layouts::Independent);
    let stored = stored.map(|output| output.value).chain(kernel.assignment().map(|[old, _]| old));
    kernel.exprs.iter().filter_map(spans_domain).chain(stored).collect()
}

/// For each kernel that cuts a message out of an array or joins messages into one: all of those.
fn around_messages(kernels: &[&Kernel], draft: &Draft) -> Vec<Vec<Value>> {
    let exchanges = steps(&draft.body).into_iter().filter_map(Action::exchange);
    let ordered = exchanges.filter(|own| own.message.order != Order::RowMajor);
    let messages = HashSet::<Value>::from_iter(ordered.map(|own| own.array));
    let arrays = |kernel: &&Kernel| {
        let moved = kernel.exprs.iter().filter_map(|expr| match expr {
            Expr::Load(value, site) if !site.is_empty() => Some(*value),
            _ => None,
        });
        let moved = moved.filter(|&value| draft.layouts[value].shape[2] == kernel.domain[2]);
        moved.chain(companions(kernel, draft)).collect()
    };
    let has_message = |group: &Vec<Value>| group.iter().any(|value| messages.contains(value));
    kernels.iter().map(arrays).filter(has_message).collect()
}

pub(super) fn preferred_orders(draft: &Draft) -> SecondaryMap<Value, Order> {
    let index: SecondaryMap<Value, usize> = draft.layouts.keys().zip(0..).collect();
    let kernels: Vec<&Kernel> = steps(&draft.body).into_iter().filter_map(Action::kernel).collect();
    let mut groups: Vec<Vec<Value>> =
        kernels.iter().map(|kernel| companions(kernel, draft)).collect();
    groups.extend(around_messages(&kernels, draft));
    let carries = loops(&draft.body).into_iter().flat_map(|inner| &inner.carries);
    groups.extend(carries.map(|carry| vec![carry.initial, carry.current, carry.next, carry.last]));
    let mut classes = UnionFind::new(index.len());
    for pair in groups.iter().flat_map(|group| group.windows(2)) {
        classes.union(index[pair[0]], index[pair[1]]);
    }

    let mut orders = HashMap::new();
    for kernel in kernels {
        if let Layouts::Native(native) = kernel.describe().layouts {
            for (value, order) in
                [kernel.core.operands()[0], kernel.outputs[0].value].into_iter().zip(native)
            {
                orders.entry(classes.find_mut(index[value])).or_insert(order);
            }
        }
    }
    let order = |member| *orders.get(&classes.find(member)).unwrap_or(&Order::RowMajor);
    index.iter().map(|(value, &member)| (value, order(member))).collect()
}

struct Converter {
    draft: Draft,
    preferred: SecondaryMap<Value, Order>,
    /// Each array's copies in other orders.
    copies: HashMap<Value, Vec<Value>>,
}

impl Converter {
    /// Points `value` at an array with the same elements in `order`.
    fn want(&mut self, value: &mut Value, order: Order) {
        let layouts = &mut self.draft.layouts;
        let wanted = Layout { order, ..layouts[*value] };
        if !layouts[*value].matches(&wanted) {
            // No kernel writes counts.
            let wanted =
                if wanted.element == Element::U16 { wanted.of(Element::F32) } else { wanted };
            let copies = self.copies.entry(*value).or_default();
            *value =
                copies.iter().copied().find(|&copy| layouts[copy].matches(&wanted)).unwrap_or_else(
                    || {
                        copies.push(layouts.insert(wanted));
                        copies[copies.len() - 1]
                    },
                );
        }
    }

    fn redirect(&mut self, block: &mut Block<Action>, in_loop: bool) {
        for statement in block {
            match statement {
                Statement::Loop(inner) => self.redirect(&mut inner.body, true),
                Statement::Step(Action::Fetch(_)) => {}
                Statement::Step(Action::Exchange(own)) if own.role == Role::Receive => {}
                Statement::Step(Action::Exchange(own)) => {
                    self.want(&mut own.array, own.message.order)
                }
                Statement::Step(Action::Store(download)) => {
                    self.want(&mut download.tile, Order::RowMajor)
                }
                Statement::Step(Action::Launch(kernel)) => {
                    let required = match kernel.describe().layouts {
                        Layouts::Native([source, _]) => Some(source),
                        Layouts::RowMajor => Some(Order::RowMajor),
                        Layouts::Agreeing | Layouts::Independent => None,
                    };
                    if let Some(order) = required {
                        kernel
                            .core
                            .operands_mut()
                            .iter_mut()
                            .for_each(|operand| self.want(operand, order));
                    }
                    // One read in the wrong order costs about as much as a conversion, so only what
                    // a loop reads is converted.
                    for expr in kernel.exprs.iter_mut().filter(|_| in_loop) {
                        if let Expr::Load(value, _) | Expr::Select(value, ..) = expr {
                            self.want(value, self.preferred[*value]);
                        }
                    }
                }
            }
        }
    }

    fn conversions(&self, values: Vec<Value>) -> Block<Action> {
        let copies =
            |from: Value| self.copies.get(&from).into_iter().flatten().map(move |&to| (from, to));
        values
            .into_iter()
            .flat_map(copies)
            .map(|(from, to)| self.draft.copy(from, to, Stored::Reordered))
            .collect()
    }

    fn insert(&self, block: Block<Action>) -> Block<Action> {
        let mut extended = Vec::new();
        for mut statement in block {
            if let Statement::Loop(inner) = &mut statement {
                let mut body =
                    self.conversions(inner.carries.iter().map(|carry| carry.current).collect());
                body.extend(self.insert(std::mem::take(&mut inner.body)));
                inner.body = body;
            }
            let conversions = self.conversions(results(&statement));
            extended.push(statement);
            extended.extend(conversions);
        }
        extended
    }
}
