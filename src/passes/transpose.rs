//! cusolverMg cannot solve with the transpose of what it has factored. So a plan that deals its
//! columns factors the transpose too, or instead.

use std::collections::HashMap;

use crate::graph::{Block, Entries, Factorization, Node, Op, Program, Routine, Statement, Value};

pub(super) fn run(program: &mut Program) {
    // For each factorization, the steps that make its transpose's factors and pivots.
    let mut twins: HashMap<Value, [Value; 3]> = HashMap::new();
    let steps = Vec::from_iter(crate::graph::steps(&program.body).into_iter().copied());
    for solve in steps {
        let nodes = &mut program.nodes;
        let (&Op::Dense(Routine::LuSolve { transposed: true }, precision), &[right, lu, pivots]) =
            (&nodes[solve].op, &nodes[solve].operands[..])
        else {
            continue;
        };
        let [_, factors, pivots] = *twins.entry(lu).or_insert_with(|| {
            let mut like = |old: Value, op, operand| {
                nodes.insert(Node { op, operands: vec![operand], shape: nodes[old].shape })
            };
            let dense = |routine| Op::Dense(routine, precision);
            let transposed = like(lu, dense(Routine::Entries(Entries::Transpose)), lu);
            let factors = like(lu, dense(Routine::Factor(Factorization::Lu)), transposed);
            let pivots = like(pivots, Op::Second, factors);
            nodes[transposed].operands = nodes[lu].operands.clone();
            [transposed, factors, pivots]
        });
        nodes[solve].op = Op::Dense(Routine::LuSolve { transposed: false }, precision);
        nodes[solve].operands = vec![right, factors, pivots];
    }
    program.body = insert(std::mem::take(&mut program.body), &twins);
}

fn insert(block: Block<Value>, twins: &HashMap<Value, [Value; 3]>) -> Block<Value> {
    let extended = |statement| match statement {
        Statement::Step(value) => {
            let before = twins.get(&value).into_iter().flatten().copied();
            before.chain([value]).map(Statement::Step).collect()
        }
        Statement::Loop(inner) => vec![Statement::Loop(inner.map_body(|body| insert(body, twins)))],
    };
    block.into_iter().flat_map(extended).collect()
}
