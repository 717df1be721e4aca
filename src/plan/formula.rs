//! A step as one line of text.

use super::{
    Action, Call, Core, Dense, Exchange, Expr, Kernel, Output, Role, Site, Transfer, Whole,
};
use crate::graph::{Arithmetic, Message, Value};

/// Gives an array its name.
type Namer<'a> = &'a dyn Fn(Value) -> String;

impl Action {
    pub fn describe(&self, name: Namer<'_>) -> String {
        let (kind, _) = self.title();
        match self {
            Action::Launch(kernel) => formula(kernel, name),
            Action::Fetch(transfer) => {
                format!("{} = {kind} {}", name(transfer.tile), whole(transfer, name))
            }
            Action::Store(transfer) if transfer.is_all() => {
                format!("{kind} {} from {}", whole(transfer, name), name(transfer.tile))
            }
            Action::Store(transfer) => {
                format!("{kind} {} in {}", name(transfer.tile), whole(transfer, name))
            }
            &Action::Exchange(Exchange { role, message, array, .. }) => {
                let (array, Message { from, to, region, .. }) = (name(array), message);
                let part = format!("[{:?}, {:?}]", region.range(0), region.range(1));
                match role {
                    Role::Send => format!("{kind} {array} to device {to} as {part}"),
                    Role::Receive => format!("{array} = {kind} {part} from device {from}"),
                    Role::Release => format!("{kind} {array}"),
                }
            }
        }
    }
}

fn whole(transfer: &Transfer, name: Namer<'_>) -> String {
    match (&transfer.whole, &transfer.selection) {
        (Whole::Array(value), Some(selection)) => format!("{}[i{}]", name(*value), selection.depth),
        (Whole::Array(value), None) => name(*value),
        (Whole::Table(table, _), _) => (*table).into(),
        (Whole::Input(bound) | Whole::Output(bound), _) => match transfer.corner {
            [0, 0] => format!("{bound:?}"),
            [plane, row] => format!("{bound:?}[{plane}.., {row}..]"),
        },
    }
}

/// An equation for each output. What is used twice is named after `where`.
fn formula(kernel: &Kernel, name: Namer<'_>) -> String {
    if let Some(dense) = kernel.dense() {
        return routine(kernel, dense, name);
    }
    let (mut texts, mut named) = (Vec::new(), Vec::new());
    for (expr, uses) in kernel.exprs.iter().zip(kernel.uses()) {
        let text = expression(kernel, expr, &texts, name);
        if uses > 1 && text.contains('(') {
            texts.push(format!("t{}", named.len()));
            named.push(format!("t{} = {}", named.len(), unbracket(&text)));
        } else {
            texts.push(text);
        }
    }
    let equation = |output: &Output| {
        let (result, element) = (name(output.value), unbracket(&texts[output.expr]));
        match (output.reduction, &kernel.core) {
            (Some(reduction), _) => format!("{result} = {}({element})", reduction.name()),
            (None, Core::Primitive(call)) if call.operands.is_empty() => {
                format!("{result} = {}({element})", kernel.name())
            }
            (None, Core::Assign { subset, .. }) => {
                format!("{result}[i{}] = {element}", subset.depth)
            }
            (None, _) => format!("{result} = {element}"),
        }
    };
    let ahead = kernel.ahead().map(|ahead| formula(&ahead, name).replacen("](", " + 1](", 1));
    let equations = Vec::from_iter(kernel.outputs.iter().map(equation).chain(ahead)).join("; ");
    let clauses = [(" where ", named), ("; NaN check of ", kernel.checks().map(name).collect())];
    let clauses = clauses.into_iter().filter(|(_, list)| !list.is_empty());
    clauses.fold(equations, |text, (words, list)| text + words + &list.join(", "))
}

/// Such as `b3, b4 = lu<f64>(b2) in b5`. A distributed step shows each device's arrays, between
/// bars.
fn routine(kernel: &Kernel, dense: &Dense, name: Namer<'_>) -> String {
    let list = |all: &[Value]| {
        let own = |device| Vec::from_iter(dense.on(device, all).iter().map(|&value| name(value)));
        Vec::from_iter((0..dense.devices()).map(|device| own(device).join(", "))).join(" | ")
    };
    let (results, operands) = (list(&Vec::from_iter(kernel.results())), list(&dense.operands));
    let call = format!("{results} = {}<{}>({operands})", kernel.name(), dense.precision);
    if dense.workspaces.is_empty() {
        call
    } else {
        format!("{call} in {}", list(&dense.workspaces))
    }
}

fn expression(kernel: &Kernel, expr: &Expr, earlier: &[String], name: Namer<'_>) -> String {
    let projected = |operand: Option<&str>| {
        let project = kernel.projector().expect("only projectors have these");
        let subset = project.subset.as_ref().filter(|subset| subset.subsets.count() > 1);
        let subset = subset.map_or(String::new(), |subset| format!("[i{}]", subset.depth));
        format!("{}{subset}({})", kernel.name(), operand.unwrap_or(&name(project.source)))
    };
    match expr {
        Expr::Constant(number) => number.to_string(),
        Expr::Coordinate(axis, site) => format!("index{axis}{}", at(site)),
        Expr::Load(value, site) => format!("{}{}", name(*value), at(site)),
        Expr::Select(value, subset, site) => {
            format!("{}[i{}]{}", name(*value), subset.depth, at(site))
        }
        Expr::Inside(shift, _) if shift.moved.is_some() => "own".into(),
        Expr::Inside(shift, site) => format!("inside{}", at(&[&site[..], &[*shift]].concat())),
        Expr::Projected => match &kernel.core {
            Core::Primitive(Call { operands, .. }) => {
                let operands: Vec<String> = operands.iter().map(|&operand| name(operand)).collect();
                format!("{}({})", kernel.name(), operands.join(", "))
            }
            _ => projected(None),
        },
        Expr::Coverage => projected(Some("1")),
        Expr::Map(arithmetic, operands) => {
            let operands: Vec<&str> =
                operands.iter().map(|&operand| earlier[operand].as_str()).collect();
            let symbol = match arithmetic {
                Arithmetic::Add => " + ",
                Arithmetic::Sub => " - ",
                Arithmetic::Mul => " * ",
                Arithmetic::Div => " / ",
                _ => {
                    let arguments: Vec<&str> = operands.into_iter().map(unbracket).collect();
                    return format!("{}({})", arithmetic.name(), arguments.join(", "));
                }
            };
            format!("({})", operands.join(symbol))
        }
    }
}

/// Such as `@z+1@x-1`, with the axes named as a volume's.
fn at(site: &Site) -> String {
    site.iter()
        .filter(|shift| shift.moved.is_none())
        .map(|shift| format!("@{}{}{:+}", ["z", "y", "x"][shift.axis], shift.times(), shift.by))
        .collect()
}

/// Only an infix expression starts with a bracket, and it ends with the matching one.
fn unbracket(text: &str) -> &str {
    text.strip_prefix('(').and_then(|inner| inner.strip_suffix(')')).unwrap_or(text)
}
