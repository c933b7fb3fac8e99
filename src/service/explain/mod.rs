//! Explains a pipeline without running it: each step's settings, and the worst case.

mod first_prompt;
mod steps;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::PathBuf;

pub(crate) use first_prompt::FirstPrompt;
pub(crate) use steps::Setting;
use steps::{ExplainedNode, Explainer};

use super::{Error, RequestOptions, Service};
use crate::config::{Keys, Resolver};
use crate::lang::bounds::{Bounds, Weight, bypassable_gates};
use crate::machine::limits;
use crate::model::{Budget, Node, NodeId, Settings};
use crate::runtime::load::{LoadedPipeline, runnable};
use crate::runtime::open::check_arguments;

pub(crate) struct ExplainRequest {
    /// The path of a DOT file, or the name of a built-in pipeline.
    pub pipeline: PathBuf,
    pub options: RequestOptions,
}

pub(crate) struct Explanation {
    pub pipeline: String,
    pub nodes: Vec<ExplainedNode>,
    pub worst_case: Weight,
    pub budget: Budget,
    /// The costs of this project's earlier runs of the pipeline on real models, lowest first.
    pub costs: Vec<f64>,
    /// Each goal gate that a run can bypass, with a path that bypasses it.
    pub avoidable_gates: Vec<(NodeId, Vec<NodeId>)>,
}

impl Service {
    pub fn explain(&self, request: ExplainRequest) -> Result<Explanation, Error> {
        let target = &request.pipeline;
        let options = &self.runtime_options(request.options)?;
        let LoadedPipeline { source, compiled, loaded, .. } =
            self.engine.compile(target, options.config.as_deref())?;
        let (pipeline, config) = (runnable(compiled)?.0, &loaded.config);
        check_arguments(&pipeline, options)?;
        let settings = Settings {
            model: options.model.clone(),
            max_visits: options.max_visits,
            ..Settings::default()
        };
        let (keys, assumed) = (Keys::load(config, &loaded.env_files)?, Keys::assumed(config));
        let resolver = Resolver { config, keys: &assumed };
        let default_provider = match (Resolver { config, keys: &keys }).keyed_provider() {
            None => (resolver.keyed_provider(), "assumed, as no key is set"),
            found => (found, "the first whose key is set"),
        };
        let explainer = Explainer { settings: &settings, config, resolver, default_provider };
        let steps = pipeline.all_nodes().filter(|(_, node)| node.asks_a_model());
        let nodes = steps
            .map(|(file, node)| explainer.node(pipeline.part(file), file, node))
            .collect::<Result<Vec<_>, _>>()?;
        let attempts: HashMap<_, _> = nodes
            .iter()
            .map(|it| ((it.file.as_deref().unwrap_or_default(), it.node.as_str()), &it.attempt))
            .collect();
        let attempt_weight = |file: &str, node: &Node| {
            attempts.get(&(file, node.id.as_str())).map(|it| Weight::clone(it)).unwrap_or_default()
        };
        let worst_case = Bounds::of(&pipeline, &attempt_weight, &|part, node| {
            limits::visits(part, node, &node.id, &settings)
        });

        let parts = [&pipeline].into_iter().chain(pipeline.children.values());
        let gates = parts
            .flat_map(bypassable_gates)
            .map(|(gate, path)| (gate.clone(), path.into_iter().cloned().collect()));
        let name = pipeline.name_or(&target.file_stem().unwrap_or_default().to_string_lossy());
        let (costs, budget) = (
            self.earlier_costs(&name, source.file_name())?,
            options.budget.or(config.budget.into()),
        );
        Ok(Explanation {
            pipeline: name,
            worst_case,
            budget,
            costs,
            avoidable_gates: gates.collect(),
            nodes,
        })
    }

    fn earlier_costs(&self, pipeline: &str, file: &str) -> Result<Vec<f64>, Error> {
        let runs = self.list_runs(false)?;
        let comparable = runs.into_iter().filter_map(|run| run.summary).filter(|it| {
            it.status.is_finished()
                && (&*it.pipeline, &*it.file) == (pipeline, file)
                && it.mode().is_none()
                && it.usage.tokens() > 0
        });
        let mut costs: Vec<_> = comparable.filter_map(|it| it.usage.cost_usd).collect();
        costs.sort_by(f64::total_cmp);
        Ok(costs)
    }
}
