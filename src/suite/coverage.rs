//! Which edges the cases took.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde::Serialize;

use super::{Suite, Verdict};
use crate::model::{Event, Fork, ForkKind, NodeId, ScopeId};

/// Of one run.
#[derive(Default)]
pub(super) struct Taken {
    /// By file, node and the edge's place.
    edges: HashSet<(String, NodeId, usize)>,
    files: HashMap<ScopeId, String>,
    forks: HashMap<ScopeId, Arc<Fork>>,
}

impl Taken {
    pub fn add(&mut self, event: &Event) {
        let file_of = |scope| self.files.get(scope).cloned().unwrap_or_default();
        match event {
            Event::Routed { scope, node, edge: Some(at), .. } => {
                _ = self.edges.insert((file_of(scope), node.clone(), *at))
            }
            Event::Forked(fork) => _ = self.forks.insert(fork.scope, fork.clone()),
            Event::ScopeOpened { scope, parent, member, node, .. } => {
                let Some(fork) = self.forks.get(parent) else { return };
                let (outer, edge) =
                    (file_of(parent), fork.members.get(*member).and_then(|it| it.edge));
                self.edges.extend(edge.map(|at| (outer.clone(), node.clone(), at)));
                let file = if let ForkKind::Child { pipeline, .. } = &fork.kind {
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

/// Of one pipeline, over every case that ran it, as a child too.
#[derive(Serialize)]
pub(crate) struct Coverage {
    pub pipeline: String,
    pub edges: usize,
    pub not_taken: Vec<Untaken>,
}

#[derive(Serialize)]
pub(crate) struct Untaken {
    pub from: NodeId,
    pub to: NodeId,
    /// Its condition, else its label.
    pub when: Option<String>,
}

impl Coverage {
    pub fn of(suites: &[Suite], verdicts: &[Verdict]) -> Vec<Self> {
        // By text, because one file has another name in each pipeline that runs it.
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
            taken.extend(
                edges.filter_map(|(file, node, at)| {
                    Some((&suite.sources.get(file)?.text, node, *at))
                }),
            );
        }
        let all = pipelines.into_values().map(|(source, pipeline)| {
            let edges = || {
                pipeline.nodes.iter().flat_map(|node| {
                    node.edges.iter().enumerate().map(move |(at, edge)| (node, at, edge))
                })
            };
            let not_taken = edges()
                .filter(|(node, at, _)| !taken.contains(&(&source.text, &node.id, *at)))
                .map(|(node, _, edge)| Untaken {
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
