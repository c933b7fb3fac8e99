//! Gives every LLM step its backend before the first step runs, so that a missing key costs nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::agent::{
    AgentBackend, AgentLogin, Backend, CliBackend, CodergenBackend, CustomBackend, EnvFilePolicy,
    Model, ProviderModel, SecretFiles, budget_caveat, caveats, check_sandbox_settings,
    model_provider, reports_cost, unenforced_allowlist,
};
use crate::config::{BadInput, Config, Resolver, SandboxMode};
use crate::env::{BackendsByNode, EnvironmentBuilder};
use crate::llm::Client;
use crate::machine::Editors;
use crate::model::{BackendKind, ModelChoice, Node, NodeId, NodeType, Pipeline, Settings};
use crate::process::find_program;
use crate::tools::ToolRegistry;

pub(crate) const DEFAULT_MAX_TURNS: u32 = 100;

type SharedBackend = Arc<dyn Backend>;

pub(crate) struct BackendSelector<'a> {
    pub settings: &'a Settings,
    pub resolver: Resolver<'a>,
    pub environment: &'a dyn EnvironmentBuilder,
    pub tools: &'a ToolRegistry,
    pub custom: &'a BTreeMap<String, Arc<dyn CodergenBackend>>,
    pub client: Arc<Client>,
    pub env_files: EnvFilePolicy,
    /// Those in the user's folder, if CLI agents will work there.
    pub secret_files: SecretFiles,
    pub notices: &'a mut Vec<String>,
}

/// The kind of backend that the node uses. A script replaces the model of every step, so under a
/// script Orchestra's own agent loop also stands in for CLI agents and custom backends.
pub(crate) fn backend_kind(node: &Node, settings: &Settings, config: &Config) -> BackendKind {
    let named = settings.model.backend.or(node.model.backend).or(config.backend);
    match named.unwrap_or(BackendKind::Agent) {
        _ if settings.simulate => BackendKind::Simulation,
        kind if node.node_type() == NodeType::Commit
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

impl BackendSelector<'_> {
    /// Returns the backend of each LLM step, and the steps whose backends may edit files.
    pub fn choose_all(
        &mut self,
        pipeline: &Pipeline,
    ) -> Result<(BackendsByNode, Editors), BadInput> {
        let mut editors = Editors::new();
        let mut by_node = BackendsByNode::new();
        // Nodes with the same settings share a backend.
        let mut cache = HashMap::<_, SharedBackend>::new();
        for (file, node) in pipeline.all_nodes().filter(|(_, node)| node.asks_a_model()) {
            let kind = backend_kind(node, self.settings, self.resolver.config);
            let key = (
                self.settings.model.or(&node.model),
                kind,
                &node.agent.tools,
                &node.agent.hooks,
                node.is_unconfined,
            );
            let has_mock_calls = self.environment.has_mock_calls(node.id.as_str());
            let backend = match cache.get(&key) {
                _ if kind == BackendKind::Direct && has_mock_calls => Err(BadInput::new(
                    "the script gives it calls, and the `direct` backend has no tools",
                    "remove the calls, or set `backend=agent`",
                )),
                Some(backend) => Ok(backend.clone()),
                None => self.choose(kind, &key.0, node),
            };
            let backend = backend.map_err(|bad| name_the_step(bad, &node.id))?;
            cache.insert(key, backend.clone());
            let backend = self.environment.wrap_backend(backend);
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
    ) -> Result<SharedBackend, BadInput> {
        let max_turns = choice.max_turns.unwrap_or(DEFAULT_MAX_TURNS);
        let toolbox = match kind {
            BackendKind::Agent => Some(self.tools.toolbox(&node.agent)?),
            BackendKind::Direct => None,
            BackendKind::Custom => {
                let found = choice.custom.as_ref().and_then(|name| self.custom.get_key_value(name));
                let (name, backend) =
                    found.ok_or_else(|| BadInput::bare("this program lacks its backend"))?;
                return Ok(Arc::new(CustomBackend {
                    name: name.clone(),
                    backend: backend.clone(),
                }));
            }
            BackendKind::Cli => return Ok(Arc::new(self.cli(choice, node, max_turns)?)),
            BackendKind::Simulation => {
                let notice = "steps on the simulation backend call no model, and succeed";
                if !self.settings.simulate {
                    self.notices.push(notice.to_owned());
                }
                return Ok(self.environment.simulation_backend());
            }
        };
        Ok(Arc::new(AgentBackend { model: self.model(choice)?, toolbox, max_turns }))
    }

    fn model(&mut self, choice: &ModelChoice) -> Result<Arc<dyn Model>, BadInput> {
        if let Some(mock) = self.environment.mock_model() {
            return Ok(mock);
        }
        let keyed = self.settings.keyed_provider.as_deref();
        let (first, fallbacks) = self.resolver.endpoints(choice, keyed, self.notices)?;
        let endpoints: Vec<_> = [first].into_iter().chain(fallbacks).collect();
        let unpriced = endpoints.iter().find(|it| it.price.is_none() && !it.is_openrouter());
        self.refuse_unpriced(unpriced.map(|it| it.model.as_str()))?;
        Ok(Arc::new(ProviderModel { client: self.client.clone(), endpoints }))
    }

    fn cli(
        &mut self,
        choice: &ModelChoice,
        node: &Node,
        max_turns: u32,
    ) -> Result<CliBackend, BadInput> {
        let (name, agent) = self.resolver.cli_agent(choice)?;
        let model = self.resolver.cli_model(agent, model_provider(agent), choice)?;
        let charged_as = model.as_deref().unwrap_or(name);
        let price = self.resolver.price(charged_as);
        let is_unpriced = price.is_none() && !reports_cost(agent);
        self.refuse_unpriced(is_unpriced.then_some(charged_as))?;

        let mut caveats = caveats(agent, choice, &node.agent);
        let (budget, command) =
            (self.settings.budget, agent.command.as_deref().unwrap_or_default());
        let sandbox = &self.resolver.config.sandbox;
        let is_sandboxed = !node.is_unconfined && sandbox.mode != Some(SandboxMode::Off);
        if is_sandboxed {
            check_sandbox_settings(name, agent, sandbox)?;
            self.secret_files.check(name, agent, node)?;
        }
        let tools = node.agent.tools.as_deref();
        if let Some(reason) = tools.and_then(|it| unenforced_allowlist(agent, it, is_sandboxed)) {
            let caveat = format!("cannot enforce the allowlist of tools: {reason}");
            if agent.enforce_tools != Some(false) {
                return Err(BadInput::new(
                    format!("the CLI agent `{name}` {caveat}"),
                    format!(
                        "change the step's `tools` or its agent, or waive the list with `cli_agents.{name}.enforce_tools: false`"
                    ),
                ));
            }
            caveats.push(caveat);
        }
        let is_in_container = is_sandboxed && sandbox.image.is_some();
        caveats.extend(budget_caveat(agent, budget).map(str::to_owned));
        if !is_in_container && find_program(command).is_none() && !agent.env.contains_key("PATH") {
            caveats.push(format!("is not installed as `{command}`, so its steps will fail"));
        }
        self.notices
            .extend(caveats.iter().map(|caveat| format!("the CLI agent `{name}` {caveat}")));
        let login = AgentLogin::of(agent, self.resolver.keys);
        let (name, agent, effort) = (name.to_owned(), agent.clone(), choice.effort.clone());
        Ok(CliBackend {
            name,
            agent,
            login,
            env_files: self.env_files.clone(),
            is_sandboxed,
            is_in_container,
            model,
            effort,
            price,
            max_turns,
        })
    }

    fn refuse_unpriced(&self, model: Option<&str>) -> Result<(), BadInput> {
        match model {
            Some(model) if self.settings.budget.cost_usd.is_some() => Err(BadInput::new(
                format!("a cost limit cannot hold, because `{model}` has no price"),
                format!(
                    "add `prices: {{\"{model}\": {{input: USD, output: USD}}}}` to orchestra.yaml"
                ),
            )),
            _ => Ok(()),
        }
    }
}

fn name_the_step(bad: BadInput, node: &NodeId) -> BadInput {
    match bad {
        BadInput::Plain { message, fix } => {
            BadInput::Plain { message: format!("step `{node}`: {message}"), fix }
        }
        placed => placed,
    }
}
