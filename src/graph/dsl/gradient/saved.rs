//! Chooses which of its values a loop saves for its gradient.
//!
//! The backward loop may repeat elementwise arithmetic, inner loops, and all that the state does not
//! change. It must not repeat any other operation, and cannot know the state. So the saved values
//! must cut all ways from those to the gradient, and the smallest such cut is found as a maximum flow.

use std::collections::{HashMap, HashSet};

use petgraph::algo::ford_fulkerson;
use petgraph::graph::DiGraph;
use petgraph::visit::{Dfs, Walker};

use super::activity::{edges, reached};
use crate::data::elements;
use crate::graph::{Block, Fusion, Loop, Program, Renaming, Statement, Value, loops};

const UNCUT: u64 = 1 << 60;

/// The forward loop's values to save, and those that the backward `body` then needs for its `results`.
/// That starts with the `renamed` copy of the forward body.
pub(super) fn choose(
    program: &Program,
    forward: &Loop<Value>,
    renamed: &Renaming,
    body: &Block<Value>,
    results: &[Value],
) -> (Vec<Value>, HashSet<Value>) {
    let state = Vec::from_iter(forward.carries.iter().map(|carry| carry.current));
    let changing = reached(&state, edges(program, &forward.body, |_, _| true));
    let own = forward.body.iter().filter_map(|statement| match statement {
        &Statement::Step(value) => changing.contains(&value).then_some(value),
        Statement::Loop(_) => None,
    });
    let mut saved = Vec::from_iter(state.iter().copied().chain(own));
    let is_cheap = |&value: &Value| {
        matches!(program.nodes[value].describe().fusion, Fusion::Elementwise { .. })
    };
    let fixed = Vec::from_iter(saved.iter().filter(|own| !is_cheap(own)).map(|own| renamed[own]));
    let sizes = saved.iter().map(|own| (renamed[own], elements(program.nodes[*own].shape) as u64));
    let cut = least_cut(edges(program, body, |_, _| true), [&fixed, results], sizes.collect());

    let live = program.sources(results.iter().copied(), &loops(body), |value| cut.contains(value));
    saved.retain(|value| cut.contains(&renamed[value]) && live.contains(&renamed[value]));
    (saved, live)
}

/// Of the values that have a size, the smallest set that every way between two groups passes. Of
/// several it takes the one that is nearest to the second group.
fn least_cut(
    edges: Vec<[Value; 2]>,
    [from, to]: [&[Value]; 2],
    sizes: HashMap<Value, u64>,
) -> HashSet<Value> {
    // Each value is two nodes, with its size as the capacity between them.
    let (mut network, mut nodes) = (DiGraph::<(), u64>::new(), HashMap::new());
    let [source, sink] = [(); 2].map(|()| network.add_node(()));
    for &value in edges.iter().flatten().chain(from).chain(to) {
        nodes.entry(value).or_insert_with(|| {
            let ends = [(); 2].map(|()| network.add_node(()));
            network.add_edge(ends[0], ends[1], *sizes.get(&value).unwrap_or(&UNCUT));
            ends
        });
    }
    let between = edges.into_iter().map(|[a, b]| (nodes[&a][1], nodes[&b][0]));
    let outer = from
        .iter()
        .map(|own| (source, nodes[own][0]))
        .chain(to.iter().map(|own| (nodes[own][1], sink)));
    network.extend_with_edges(between.chain(outer).map(|(a, b)| (a, b, UNCUT)));

    // The cut borders the nodes from which more could still flow to the sink.
    let (_, flows) = ford_fulkerson(&network, source, sink);
    let mut backwards = DiGraph::<(), ()>::new();
    network.node_indices().for_each(|_| _ = backwards.add_node(()));
    for (edge, flow) in network.raw_edges().iter().zip(flows) {
        backwards.extend_with_edges((flow < edge.weight).then_some((edge.target(), edge.source())));
        backwards.extend_with_edges((flow > 0).then_some((edge.source(), edge.target())));
    }
    let near: HashSet<_> = Dfs::new(&backwards, sink).iter(&backwards).collect();
    nodes.retain(|_, ends| !near.contains(&ends[0]) && near.contains(&ends[1]));
    nodes.into_keys().collect()
}
