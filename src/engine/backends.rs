//! Gives every LLM step its backend before the first step runs, so that a missing key costs nothing.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::sync::Arc;

use crate::backend::{
    Agent, Backend, Cli, CodergenBackend, Custom, Hosted, Model, Played, Scripted, Simulation,
    caveats,
};
use crate::config::{Adapter, BadInput, Config, Resolver, SandboxMode};
use crate::handler::Staging;
use crate::llm::Client;
use crate::machine::Editors;
use crate::model::{BackendKind, ModelChoice, Node, NodeId, NodeKind, Pipeline, Settings};
use crate::process::find_program;
use crate::tools::Registry;

pub(super) const DEFAULT_MAX_TURNS: u32 = 100;

type Shared = Arc<dyn Backend>;
type ByFile = HashMap<String, HashMap<NodeId, Shared>>;

pub(super) struct Chooser<'a> {
    pub settings: &'a Settings,
    pub resolver: Resolver<'a>,
    pub staging: &'a Staging,
    pub tools: &'a Registry,
    pub custom: &'a BTreeMap<String, Arc<dyn CodergenBackend>>,
    pub client: Arc<Client>,
    pub notices: &'a mut Vec<String>,
}

/// A script stands for the model of every step, and has Orchestra's loop do a CLI agent's calls.
pub(super) fn kind_of(node: &Node, settings: &Settings, config: &Config) -> BackendKind {
    let named = settings.model.backend.or(node.model.backend).or(config.backend);
    match named.unwrap_or(BackendKind::Agent) {
        _ if settings.simulate => BackendKind::Simulation,
        kind if node.kind == NodeKind::Commit
            && (kind == BackendKind::Agent || settings.script.is_some()) =>
        {
            BackendKind::Direct
        }
        BackendKind::Cli | BackendKind::Simulation | BackendKind::Custom
            if settings.script.is_some() =>
        {
            BackendKind::Agent
        }
        kind => kind,
    }
}

impl Chooser<'_> {
    pub fn choose_all(&mut self, pipeline: &Pipeline) -> Result<(ByFile, Editors), BadInput> {
        let mut editors = Editors::new();
        let (mut by_node, mut shared) =
            (HashMap::<String, HashMap<_, _>>::new(), HashMap::<_, Shared>::new());
        for (file, node) in pipeline.all_nodes().filter(|(_, node)| node.asks_a_model()) {
            let kind = kind_of(node, self.settings, self.resolver.config);
            let key =
                (self.settings.model.or(&node.model), kind, &node.agent.tools, &node.agent.hooks);
            let scripts_calls =
                self.staging.script.as_ref().is_some_and(|it| it.has_calls_for(node.id.as_str()));
            let backend = match shared.get(&key) {
                _ if kind == BackendKind::Direct && scripts_calls => Err(BadInput::new(
                    "the script gives it calls, and the `direct` backend has no tools",
                    "remove the calls, or set `backend=agent`",
                )),
                Some(backend) => Ok(backend.clone()),
                None => self.choose(kind, &key.0, node),
            };
            let backend = backend.map_err(|bad| for_step(bad, &node.id))?;
            shared.insert(key, backend.clone());
            let backend = match self.staging.tape.clone() {
                Some(tape) => Arc::new(Played { tape, can_edit: backend.can_edit(node) }),
                None => backend,
            };
            if backend.can_edit(node) {
                editors.entry(file.to_owned()).or_default().insert(node.id.clone());
            }
            by_node.entry(file.to_owned()).or_default().insert(node.id.clone(), backend);
        }
        Ok((by_node, editors))
    }

    fn choose(
        &mut self,
        kind: BackendKind,
        choice: &ModelChoice,
        node: &Node,
    ) -> Result<Shared, BadInput> {
        let max_turns = choice.max_turns.unwrap_or(DEFAULT_MAX_TURNS);
        let toolbox = match kind {
            BackendKind::Agent => Some(self.tools.toolbox(&node.agent)?),
            BackendKind::Direct => None,
            BackendKind::Custom => {
                let found = choice.custom.as_ref().and_then(|name| self.custom.get_key_value(name));
                let (name, backend) =
                    found.ok_or_else(|| BadInput::bare("this program lacks its backend"))?;
                return Ok(Arc::new(Custom(name.clone(), backend.clone())));
            }
            BackendKind::Cli => return Ok(Arc::new(self.cli(choice, node, max_turns)?)),
            BackendKind::Simulation => {
                let notice = "steps on the simulation backend call no model, and succeed";
                self.notices.extend((!self.settings.simulate).then(|| notice.to_owned()));
                return Ok(Arc::new(Simulation));
            }
        };
        Ok(Arc::new(Agent { model: self.model(choice)?, toolbox, max_turns }))
    }

    fn model(&mut self, choice: &ModelChoice) -> Result<Arc<dyn Model>, BadInput> {
        if let Some(script) = &self.staging.script {
            return Ok(Arc::new(Scripted(script.clone())));
        }
        let keyed = self.settings.keyed_provider.as_deref();
        let (first, fallbacks) = self.resolver.endpoints(choice, keyed, self.notices)?;
        let endpoints: Vec<_> = [first].into_iter().chain(fallbacks).collect();
        let unpriced = endpoints.iter().find(|it| it.price.is_none() && !it.is_openrouter());
        self.refuse_unpriced(unpriced.map(|it| it.model.as_str()))?;
        Ok(Arc::new(Hosted { client: self.client.clone(), endpoints }))
    }

    fn cli(&mut self, choice: &ModelChoice, node: &Node, max_turns: u32) -> Result<Cli, BadInput> {
        let (name, agent) = self.resolver.cli_agent(choice)?;
        let model = self.resolver.cli_model(agent, choice)?;
        let charged_as = model.as_deref().unwrap_or(name);
        let price = self.resolver.price(charged_as);
        // Claude Code reports its own cost.
        let is_unpriced = price.is_none() && agent.adapter != Some(Adapter::Claude);
        self.refuse_unpriced(is_unpriced.then_some(charged_as))?;

        let mut caveats = caveats(agent, choice, &node.agent);
        let (budget, command) =
            (self.settings.budget, agent.command.as_deref().unwrap_or_default());
        let blind_spot = match agent.adapter {
            _ if budget.cost_usd.is_none() && budget.tokens.is_none() => None,
            Some(Adapter::Claude) => None,
            Some(_) => {
                Some("reports its usage only when it ends, so one run of it can pass the budget")
            }
            None => Some("reports no usage, so the budget counts only its prompt and its reply"),
        };
        let is_required = self.resolver.config.sandbox.mode == Some(SandboxMode::Required);
        caveats.extend(
            is_required.then(|| "runs outside Orchestra's sandbox, under its own rules".to_owned()),
        );
        caveats.extend(blind_spot.map(str::to_owned));
        if find_program(command).is_none() && !agent.env.contains_key("PATH") {
            caveats.push(format!("is not installed as `{command}`, so its steps will fail"));
        }
        self.notices
            .extend(caveats.iter().map(|caveat| format!("the CLI agent `{name}` {caveat}")));
        let mut environment = self.resolver.keys.guarded_environment(&agent.pass_env, &agent.env);
        // With it, Claude Code takes itself to be inside another session of its own.
        environment.remove(OsStr::new("CLAUDECODE"));
        let (name, agent, effort) = (name.to_owned(), agent.clone(), choice.effort.clone());
        Ok(Cli { name, agent, environment, model, effort, price, max_turns })
    }

    fn refuse_unpriced(&self, model: Option<&str>) -> Result<(), BadInput> {
        match model.filter(|_| self.settings.budget.cost_usd.is_some()) {
            None => Ok(()),
            Some(model) => Err(BadInput::new(
                format!("a cost limit cannot hold, because `{model}` has no price"),
                format!(
                    "add `prices: {{\"{model}\": {{input: USD, output: USD}}}}` to orchestra.yaml"
                ),
            )),
        }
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
