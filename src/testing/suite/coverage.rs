//! Edge coverage: which edges the test cases took.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde::Serialize;

use super::{Suite, Verdict};
use crate::model::{Event, FanOut, FanOutKind, NodeId, ScopeId};

/// The edges that one run took.
#[derive(Default)]
pub(super) struct TakenEdges {
    /// Each edge as its pipeline file, its source node and its index there.
    edges: HashSet<(String, NodeId, usize)>,
    files: HashMap<ScopeId, String>,
    fan_outs: HashMap<ScopeId, Arc<FanOut>>,
}

impl TakenEdges {
    pub fn add(&mut self, event: &Event) {
        let file_of = |scope| self.files.get(scope).cloned().unwrap_or_default();
        match event {
            Event::Routed { scope, node, edge: Some(index), .. } => {
                _ = self.edges.insert((file_of(scope), node.clone(), *index))
            }
            Event::FannedOut(fan_out) => _ = self.fan_outs.insert(fan_out.scope, fan_out.clone()),
            Event::ScopeOpened { scope, parent, member, node, .. } => {
                let Some(fan_out) = self.fan_outs.get(parent) else { return };
                let (outer, edge) =
                    (file_of(parent), fan_out.members.get(*member).and_then(|it| it.edge));
                self.edges.extend(edge.map(|index| (outer.clone(), node.clone(), index)));
                let file = if let FanOutKind::Child { pipeline, .. } = &fan_out.kind {
                    pipeline.clone()
                } else {
                    outer
                };
                self.files.insert(*scope, file);
            }
            _ => {}
        }
    }
}

/// The coverage of one pipeline, over every case that ran it directly or as a child.
#[derive(Serialize)]
pub(crate) struct Coverage {
    pub pipeline: String,
    pub edges: usize,
    pub not_taken: Vec<UntakenEdge>,
}

#[derive(Serialize)]
pub(crate) struct UntakenEdge {
    pub from: NodeId,
    pub to: NodeId,
    /// The edge's condition, or else its label.
    pub when: Option<String>,
}

impl Coverage {
    pub fn of(suites: &[Suite], verdicts: &[Verdict]) -> Vec<Self> {
        // Pipelines are keyed by their text, because each parent may call the same file by another
        // name.
        let (mut pipelines, mut taken) = (BTreeMap::new(), HashSet::new());
        for suite in suites {
            for (file, source) in &suite.sources {
                let entry = (source, suite.pipeline.part(file));
                if file.is_empty() {
                    _ = pipelines.insert(&source.text, entry)
                } else {
                    _ = pipelines.entry(&source.text).or_insert(entry)
                }
            }
            let edges = verdicts
                .iter()
                .filter(|it| it.file == suite.source.name)
                .flat_map(|it| &it.edges.edges);
            taken.extend(edges.filter_map(|(file, node, index)| {
                Some((&suite.sources.get(file)?.text, node, *index))
            }));
        }
        let all = pipelines.into_values().map(|(source, pipeline)| {
            let edges = || {
                pipeline.nodes.iter().flat_map(|node| {
                    node.edges.iter().enumerate().map(move |(index, edge)| (node, index, edge))
                })
            };
            let not_taken = edges()
                .filter(|(node, index, _)| !taken.contains(&(&source.text, &node.id, *index)))
                .map(|(node, _, edge)| UntakenEdge {
                    from: node.id.clone(),
                    to: edge.to.clone(),
                    when: edge.written_condition.clone().or(edge.label.clone()),
                });
            Self {
                pipeline: source.name.clone(),
                edges: edges().count(),
                not_taken: not_taken.collect(),
            }
        });
        let mut all: Vec<_> = all.collect();
        all.sort_by(|a, b| a.pipeline.cmp(&b.pipeline));
        all
    }
}
