//! What a run of a pipeline would use, and the most that it could.

mod first_prompt;
mod steps;

use std::collections::HashMap;
use std::path::Path;

pub(crate) use steps::Setting;
use steps::{Explained, Explainer};

use super::load::{Found, runnable};
use super::{Engine, Error, Options};
use crate::config::{Keys, Resolver};
use crate::lang::bounds::{Bounds, Weight, ways_round_gates};
use crate::machine::limits;
use crate::model::{Budget, Node, NodeId, Settings};

pub(crate) struct Explanation {
    pub pipeline: String,
    pub nodes: Vec<Explained>,
    pub worst_case: Weight,
    pub budget: Budget,
    /// The costs of this project's earlier runs of it on real models, in order.
    pub costs: Vec<f64>,
    /// Each goal gate that can be gone round, and a path that does.
    pub avoidable_gates: Vec<(NodeId, Vec<NodeId>)>,
}

impl Engine {
    pub fn explain(&self, target: &Path, options: &Options) -> Result<Explanation, Error> {
        let Found { source, compiled, loaded, .. } =
            self.compile(target, options.config.as_deref())?;
        let (pipeline, config) = (runnable(compiled)?.0, &loaded.config);
        let settings = Settings {
            model: options.model.clone(),
            max_visits: options.max_visits,
            ..Settings::default()
        };
        let (keys, assumed) = (Keys::load(config, &loaded.env_files)?, Keys::assumed(config));
        let resolver = Resolver { config, keys: &assumed };
        let keyed = match (Resolver { config, keys: &keys }).keyed_provider() {
            None => (resolver.keyed_provider(), "assumed, as no key is set"),
            found => (found, "the first whose key is set"),
        };
        let explainer = Explainer { settings: &settings, config, resolver, keyed };
        let steps = pipeline.all_nodes().filter(|(_, node)| node.asks_a_model());
        let nodes = steps
            .map(|(file, node)| explainer.node(pipeline.part(file), file, node))
            .collect::<Result<Vec<_>, _>>()?;
        let attempts: HashMap<_, _> = nodes
            .iter()
            .map(|it| ((it.file.as_deref().unwrap_or_default(), it.node.as_str()), &it.attempt))
            .collect();
        let appraise = |file: &str, node: &Node| {
            attempts.get(&(file, node.id.as_str())).map(|it| Weight::clone(it)).unwrap_or_default()
        };
        let worst_case = Bounds::of(&pipeline, &appraise, &|part, node| {
            limits::visits(part, node, &node.id, &settings)
        });

        let parts = [&pipeline].into_iter().chain(pipeline.children.values());
        let gates = parts
            .flat_map(ways_round_gates)
            .map(|(gate, path)| (gate.clone(), path.into_iter().cloned().collect()));
        let name =
            pipeline.name_or_that_of(&target.file_stem().unwrap_or_default().to_string_lossy());
        let (costs, budget) =
            (self.costs_of(&name, source.file_name())?, options.budget.or(config.budget.into()));
        Ok(Explanation {
            pipeline: name,
            worst_case,
            budget,
            costs,
            avoidable_gates: gates.collect(),
            nodes,
        })
    }

    fn costs_of(&self, pipeline: &str, file: &str) -> Result<Vec<f64>, Error> {
        let runs = self.history_if_any()?.map(|it| it.runs(false)).transpose()?.unwrap_or_default();
        let whole = runs.into_iter().filter_map(|run| run.summary).filter(|it| {
            it.status.has_a_result()
                && (&*it.pipeline, &*it.file) == (pipeline, file)
                && it.mode().is_none()
                && it.usage.tokens() > 0
        });
        let mut costs: Vec<_> = whole.filter_map(|it| it.usage.cost_usd).collect();
        costs.sort_by(f64::total_cmp);
        Ok(costs)
    }
}
