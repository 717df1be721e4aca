//! cusolverMg cannot solve with the transpose of a matrix that it has factored. So a plan that
//! distributes a matrix over devices factors its transpose as well, or instead.

use std::collections::HashMap;

use crate::data::Element;
use crate::graph::{Entries, Factorization, Node, Op, Program, Routine, Value, map_steps};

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
            let matrix = nodes[lu].operands[0];
            let mut like = |old: Value, op, operand| {
                nodes.insert(Node { op, operands: vec![operand], ..nodes[old].clone() })
            };
            let dense = |routine| Op::Dense(routine, precision);
            let transposed = like(lu, dense(Routine::Entries(Entries::Transpose)), matrix);
            let factors = like(lu, dense(Routine::Factor(Factorization::Lu)), transposed);
            let pivots = like(pivots, Op::Second(Element::I64), factors);
            [transposed, factors, pivots]
        });
        nodes[solve].op = Op::Dense(Routine::LuSolve { transposed: false }, precision);
        nodes[solve].operands = vec![right, factors, pivots];
    }
    program.body = map_steps(std::mem::take(&mut program.body), &mut |value| {
        twins.get(&value).into_iter().flatten().copied().chain([value])
    });
}
