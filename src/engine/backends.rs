//! Gives every LLM step its backend before the first step runs, so that a missing key costs nothing.

use std::collections::HashMap;
use std::sync::Arc;

use crate::backend::{CodergenBackend, Direct, Script, Scripted, Simulation};
use crate::config::{BadInput, Resolver};
use crate::llm::Client;
use crate::model::{BackendKind, ModelChoice, NodeId, NodeKind, Pipeline, Settings};

type Backend = Arc<dyn CodergenBackend>;

pub(super) struct Chooser<'a> {
    pub settings: &'a Settings,
    pub resolver: Resolver<'a>,
    pub script: Option<Arc<Script>>,
    pub client: Arc<Client>,
    pub notices: &'a mut Vec<String>,
}

impl Chooser<'_> {
    pub fn choose_all(
        &mut self,
        pipeline: &Pipeline,
    ) -> Result<HashMap<NodeId, Backend>, BadInput> {
        let (mut by_node, mut by_choice) = (HashMap::new(), HashMap::<ModelChoice, Backend>::new());
        for node in pipeline.nodes.iter().filter(|node| node.kind == NodeKind::Codergen) {
            let choice = self.settings.model.or(&node.model);
            let backend = match by_choice.get(&choice) {
                Some(backend) => backend.clone(),
                None => self.choose(&choice).map_err(|bad| for_step(bad, &node.id))?,
            };
            by_choice.insert(choice, backend.clone());
            by_node.insert(node.id.clone(), backend);
        }
        Ok(by_node)
    }

    fn choose(&mut self, choice: &ModelChoice) -> Result<Backend, BadInput> {
        if self.settings.simulate {
            return Ok(Arc::new(Simulation));
        }
        if let Some(script) = &self.script {
            return Ok(Arc::new(Scripted(script.clone())));
        }
        match choice.backend.or(self.resolver.config.backend).unwrap_or(BackendKind::Direct) {
            BackendKind::Direct => self.direct(choice),
            BackendKind::Simulation => {
                self.notices
                    .push("steps on the simulation backend call no model, and succeed".to_owned());
                Ok(Arc::new(Simulation))
            }
            other @ (BackendKind::Agent | BackendKind::Cli) => Err(BadInput::new(
                format!("this version has no `{other}` backend"),
                "--backend direct makes it one model call, which cannot use tools or edit files",
            )),
        }
    }

    fn direct(&mut self, choice: &ModelChoice) -> Result<Backend, BadInput> {
        let keyed = self.settings.keyed_provider.as_deref();
        let (endpoint, fallbacks) = self.resolver.endpoints(choice, keyed, self.notices)?;
        let unpriced = [&endpoint]
            .into_iter()
            .chain(&fallbacks)
            .find(|it| it.price.is_none() && !it.is_openrouter());
        if let Some(model) =
            unpriced.filter(|_| self.settings.budget.cost_usd.is_some()).map(|it| &it.model)
        {
            return Err(BadInput::new(
                format!("a cost limit cannot hold, because `{model}` has no price"),
                format!(
                    "add `prices: {{\"{model}\": {{input: USD, output: USD}}}}` to orchestra.yaml"
                ),
            ));
        }
        Ok(Arc::new(Direct { client: self.client.clone(), endpoint, fallbacks }))
    }
}

fn for_step(bad: BadInput, node: &NodeId) -> BadInput {
    match bad {
        BadInput::Plain { message, fix } => {
            BadInput::Plain { message: format!("step `{node}`: {message}"), fix }
        }
        placed => placed,
    }
}
