//! A plan as a Graphviz graph: data in solid arrows, waits in dashed ones, and a colour a stream.

use std::collections::HashMap;

use petgraph::dot::Dot;
use petgraph::graph::{DiGraph, EdgeReference, NodeIndex};

use super::{flatten, waits_for_previous_trip};
use crate::plan::Plan;

const LABEL_LENGTH: usize = 60;
const WAIT: &str = "wait";

impl Plan {
    /// The schedule in Graphviz's DOT language.
    pub fn to_dot(&self) -> String {
        let (steps, _) = flatten(self);
        let (mut graph, mut writers) = (DiGraph::<String, String>::new(), HashMap::new());
        for ((step, loops), figures) in steps.iter().zip(self.step_figures()) {
            let mut text = self.describe(&step.action);
            if let Some((end, _)) = text.char_indices().nth(LABEL_LENGTH) {
                text.replace_range(end.., "...");
            }
            let trips: String = loops.iter().map(|trips| format!(" x{trips}")).collect();
            let device = if self.arenas.len() > 1 {
                format!(", device {}", step.device)
            } else {
                String::new()
            };
            let node = graph.add_node(format!(
                "step {}{device}, stream {}{trips}\n{text}\n{figures}\n{}\n",
                step.id,
                step.stream,
                figures.lines.join("\n")
            ));
            for value in step.action.reads() {
                // No step writes a constant.
                let (Some(&writer), name) =
                    (writers.get(&self.arrays[value].buffer), self.label(value))
                else {
                    continue;
                };
                if graph.edges_connecting(writer, node).all(|edge| *edge.weight() != name) {
                    graph.add_edge(writer, node, name);
                }
            }

            writers.extend(
                step.action.results().into_iter().map(|value| (self.arrays[value].buffer, node)),
            );
        }
        for (step, _) in &steps {
            for &wait in &step.waits {
                let label =
                    if waits_for_previous_trip(step, wait) { "wait, trip before" } else { WAIT };
                graph.add_edge(NodeIndex::new(wait), NodeIndex::new(step.id), label.into());
            }
        }
        let edge = |_, edge: EdgeReference<'_, String>| {
            if edge.weight().starts_with(WAIT) { "style=dashed color=red" } else { "" }.into()
        };
        let node = |_, (node, _): (NodeIndex, _)| {
            let colour = steps[node.index()].0.stream % 8 + 1;
            format!("shape=box style=filled colorscheme=pastel28 fillcolor={colour}")
        };
        Dot::with_attr_getters(&graph, &[], &edge, &node).to_string()
    }
}
