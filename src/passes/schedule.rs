//! Orders each block's statements for a low peak of memory.
//!
//! The best order is NP-hard to find, so this tries a few and keeps the one with the lowest peak:
//! the graph's own, and depth-first orders that start with the operand which needs the most memory,
//! as Sethi and Ullman's does.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use petgraph::Direction::Incoming;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::DfsPostOrder;

use super::draft::{Draft, reads, results};
use crate::graph::{Block, Statement, Value};
use crate::plan::Action;

pub(super) fn run(mut draft: Draft) -> Draft {
    let body = std::mem::take(&mut draft.body);
    Draft { body: schedule(body, &[], &draft), ..draft }
}

/// A statement's results.
#[derive(Clone, Copy)]
struct Footprint {
    bytes: u64,
    /// The memory that it takes to make them from nothing.
    need: u64,
    /// Whether they outlive the block.
    kept: bool,
    /// Whether they take the place of its operands, as a loop's state does.
    in_place: bool,
}

/// Edges lead from a statement to those that it reads.
type Dependencies = DiGraph<Footprint, ()>;

fn schedule(block: Block<Action>, kept: &[Value], draft: &Draft) -> Block<Action> {
    let graph = dependencies(&block, kept, draft);
    let mut ends: Vec<NodeIndex> = graph.externals(Incoming).collect();
    ends.sort_by_key(|&end| graph[end].need);
    let written: Vec<NodeIndex> = graph.node_indices().collect();
    // The author's order usually reads a loop's state before replacing it, which saves a copy.
    // So another must win by more than a few scalars.
    let to_beat = peak(&graph, &written) / 100 * 99;
    let best = [
        depth_first(&graph, ends.iter().copied()),
        depth_first(&graph, ends.iter().rev().copied()),
    ]
    .into_iter()
    .min_by_key(|order| peak(&graph, order))
    .filter(|order| peak(&graph, order) < to_beat)
    .unwrap_or(written);

    let mut statements: Vec<_> = block.into_iter().map(Some).collect();
    let take = |node: &NodeIndex| match statements[node.index()].take().expect("each comes once") {
        Statement::Loop(inner) => {
            let state: Vec<Value> = inner.carries.iter().map(|carry| carry.next).collect();
            Statement::Loop(inner.map_body(|body| schedule(body, &state, draft)))
        }
        step => step,
    };
    best.iter().map(take).collect()
}

fn dependencies(block: &Block<Action>, kept: &[Value], draft: &Draft) -> Dependencies {
    let mut graph = Dependencies::new();
    let mut makers = HashMap::new();
    for statement in block {
        let mut seen = HashSet::new();
        let mut operands: Vec<NodeIndex> =
            reads(statement).iter().filter_map(|value| makers.get(value).copied()).collect();
        operands.retain(|&operand| seen.insert(operand));
        operands.sort_by_key(|&operand| Reverse(graph[operand].need - graph[operand].bytes));

        let results = results(statement);
        let bytes = results.iter().map(|&value| draft.layouts[value].bytes()).sum();
        let (mut held, mut need) = (0, 0);
        for &operand in &operands {
            need = need.max(held + graph[operand].need);
            held += graph[operand].bytes;
        }
        let kept = results.iter().any(|value| kept.contains(value));
        let in_place = matches!(statement, Statement::Loop(_));
        let need = need.max(if in_place { held.max(bytes) } else { held + bytes });
        let node = graph.add_node(Footprint { bytes, need, kept, in_place });
        // petgraph's search descends a node's edges in the order in which they were added.
        for operand in operands {
            graph.add_edge(node, operand, ());
        }
        makers.extend(results.into_iter().map(|value| (value, node)));
    }
    graph
}

fn depth_first(graph: &Dependencies, ends: impl Iterator<Item = NodeIndex>) -> Vec<NodeIndex> {
    let mut search = DfsPostOrder::empty(graph);
    let mut order = Vec::new();
    for end in ends {
        search.move_to(end);
        order.extend(std::iter::from_fn(|| search.next(graph)));
    }
    order
}

fn peak(graph: &Dependencies, order: &[NodeIndex]) -> u64 {
    let mut readers: Vec<usize> =
        graph.node_indices().map(|node| graph.neighbors_directed(node, Incoming).count()).collect();
    let (mut live, mut peak) = (0, 0);
    for &node in order {
        let Footprint { bytes, in_place, .. } = graph[node];
        peak = peak.max(if in_place { live } else { live + bytes });
        live += bytes;
        for operand in graph.neighbors(node) {
            readers[operand.index()] -= 1;
            if readers[operand.index()] == 0 && !graph[operand].kept {
                live -= graph[operand].bytes;
            }
        }
        peak = peak.max(live);
    }
    peak
}
