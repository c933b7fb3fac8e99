//! Turns a graph's text attributes into a typed [`Pipeline`]. A malformed value is reported and
//! left unset, so that the lints can still run and everything is reported at once.

mod kinds;
mod llm;
mod scopes;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::aliases::{self, Namespace};
use super::graph::{Attributes, Graph, GraphEdge, GraphNode};
use super::values::{self, Parsed};
use super::{Catalog, attributes, condition, inputs, node_type, template};
use crate::model::{
    AgentParts, BackendKind, Backoff, Condition, Edge, Fidelity, Finding, ModelChoice, Node,
    NodeId, NodeType, Pipeline, RetryRules, Span, Status, TemplateSource, WorkspaceRules, text,
};

const DEFAULT_MAX_VISITS: u32 = 25;

/// The graph's defaults for attributes that a node does not set.
struct Inherited {
    model: ModelChoice,
    fidelity: Fidelity,
    retries: u32,
    backoff: Backoff,
}

struct PipelineBuilder<'a> {
    graph: &'a Graph,
    catalog: &'a Catalog,
    index: HashMap<NodeId, usize>,
    found: &'a mut Vec<Finding>,
    reported: BTreeSet<Span>,
    /// Parsed schemas by span, because a default applies to every node and checking a schema is
    /// slow.
    schemas: HashMap<Span, Option<serde_json::Value>>,
}

pub(super) fn pipeline(graph: &Graph, catalog: &Catalog, found: &mut Vec<Finding>) -> Pipeline {
    let index = graph.nodes.iter().enumerate().map(|(at, node)| (node.id.clone(), at)).collect();
    let mut builder = PipelineBuilder {
        graph,
        catalog,
        index,
        found,
        reported: BTreeSet::new(),
        schemas: HashMap::new(),
    };
    let own = &graph.attributes;
    let inherited = builder.inherited();
    let types = node_type::infer_all(graph, &catalog.types);
    let mut nodes: Vec<_> = (graph.nodes.iter().zip(types))
        .map(|(node, node_type)| builder.node(node, node_type, &inherited))
        .collect();
    for edge in &graph.edges {
        nodes[edge.from].edges.push(builder.edge(edge));
    }

    let conditions =
        || nodes.iter().flat_map(|node| &node.edges).filter_map(|e| e.condition.as_ref());
    let outcomes = conditions().flat_map(|condition| condition.literals("outcome"));
    let ours: BTreeSet<_> = attributes::ours(Namespace::GraphAttribute).collect();
    let known: BTreeSet<_> = attributes::known(Namespace::GraphAttribute).collect();
    // `size` or `target` is a Graphviz attribute, unless a template reads it as the author's
    // variable.
    let templates =
        nodes.iter().flat_map(Node::templates).map(|(source, _)| source).chain(own.text("goal"));
    let in_templates: BTreeSet<_> = BTreeSet::from_iter(templates)
        .into_iter()
        .flat_map(template::names_in_tags)
        .filter(|(_, is_needed)| *is_needed)
        .map(|(name, _)| name)
        .collect();
    let start = nodes.iter().find(|node| node.node_type() == NodeType::Start);
    let restart_keeps = values::list(own.text("loop_restart_persist_keys").unwrap_or_default());
    Pipeline {
        children: BTreeMap::new(),
        name: graph.name.clone(),
        workspace: builder.workspace(own),
        start: start.map_or_else(|| "".into(), |node| node.id.clone()),
        goal: own.text("goal").unwrap_or_default().to_owned(),
        attributes: (own.iter())
            .map(|(_, attribute)| (attribute.written_name.to_string(), attribute.value.to_string()))
            .collect(),
        variables: (own.iter().map(|(name, _)| name))
            .filter(|name| {
                !known.contains(name) || (!ours.contains(name) && in_templates.contains(*name))
            })
            .map(str::to_owned)
            .collect(),
        inputs: inputs::declared(own.text("inputs").unwrap_or_default()),
        retry_targets: builder.retry_targets(own),
        max_visits: builder
            .read(own, "max_node_visits", values::count)
            .unwrap_or(DEFAULT_MAX_VISITS),
        restart_keeps: restart_keeps.map(aliases::context_key).collect(),
        continue_on_failure: builder.read(own, "on_failure", values::on_failure).unwrap_or(false),
        allows_context_updates: builder
            .read(own, "context_updates", values::boolean)
            .unwrap_or(true),
        custom_outcomes: (outcomes.map(|(word, _)| word.to_owned()))
            .filter(|word| matches!(Status::from(word.clone()), Status::Custom(_)))
            .collect(),
        condition_keys: conditions().flat_map(|c| c.keys()).map(str::to_owned).collect(),
        graph_templates: attributes::graph_templates(own)
            .filter_map(|it| it.rendered_source())
            .collect(),
        appearance: graph.appearance(),
        index: builder.index,
        nodes,
    }
}

fn template_sources(own: &Attributes, node: &Node) -> Vec<TemplateSource> {
    let mut sources: Vec<_> =
        attributes::node_templates(own, node).filter_map(|it| it.rendered_source()).collect();
    // The body can default to the node's id, and a child's folder to the graph's attribute.
    let folder = node.child().and_then(|child| child.folder.as_deref());
    for text in node.body().into_iter().chain(folder) {
        if sources.iter().all(|source| *source.text != *text) {
            sources.push(TemplateSource { text: text.into(), is_command: false });
        }
    }
    sources
}

fn name_in(own: &Attributes, attribute: &str) -> Option<String> {
    own.text(attribute).map(|name| name.trim().to_owned())
}

impl PipelineBuilder<'_> {
    fn inherited(&mut self) -> Inherited {
        let own = &self.graph.attributes;
        let policy = self.read(own, "retry_policy", values::retry_policy);
        let (retries, backoff) = policy.unwrap_or((0, values::STANDARD_BACKOFF));
        Inherited {
            model: self.model(own),
            fidelity: self.fidelity(own, "default_fidelity").unwrap_or_default(),
            retries: self.read(own, "default_max_retries", values::count).unwrap_or(retries),
            backoff,
        }
    }

    fn node(&mut self, node: &GraphNode, node_type: NodeType, inherited: &Inherited) -> Node {
        let own = &node.attributes;
        self.flag(own, "stack.child_autostart");
        let mut model = self.model(own);
        if node_type == NodeType::Commit {
            model.model.get_or_insert_with(|| "cheap".to_owned());
        }
        let model = model.or(&inherited.model);
        let is_custom = node_type == NodeType::Custom || model.backend == Some(BackendKind::Custom);
        let mut attributes = BTreeMap::new();
        if is_custom {
            attributes.extend(
                own.iter().map(|(name, attribute)| (name.to_owned(), attribute.value.to_string())),
            );
        }
        let assignments = own.iter().filter_map(|(name, attribute)| {
            let key = name.strip_prefix("set.").filter(|key| !key.is_empty())?;
            Some((aliases::context_key(key), attribute.value.to_string()))
        });
        // Parsed on every node, so that a malformed value is reported wherever it is.
        let for_each = self.for_each(own);
        let mut built = Node {
            id: node.id.clone(),
            kind: self.kind(node, node_type),
            system_prompt: own.text("system_prompt").map(str::to_owned),
            agent: match node_type {
                NodeType::Codergen | NodeType::FanIn => self.agent(own),
                NodeType::Commit => AgentParts { tools: Some(Vec::new()), ..AgentParts::default() },
                _ => AgentParts::default(),
            },
            isolate: self.read(own, "isolate", values::boolean),
            output_schema: self.schema(own),
            cwd: own.text("cwd").map(str::to_owned),
            timeout: self.read(own, "timeout", values::duration),
            assignments: assignments.collect(),
            rules: self.rules(own, node_type),
            model,
            fidelity: self.fidelity(own, "fidelity").unwrap_or(inherited.fidelity),
            thread: name_in(own, "thread_id"),
            default_thread: name_in(&self.graph.attributes, "default_thread_id")
                .or_else(|| node.subgraph_classes.first().cloned()),
            goal_gate: self.flag(own, "goal_gate"),
            auto_status: self.flag(own, "auto_status"),
            is_unconfined: self.read(own, "sandbox", values::switch) == Some(false),
            continue_on_failure: self.read(own, "on_failure", values::on_failure),
            retry: self.retry(own, inherited),
            retry_targets: self.retry_targets(own),
            max_visits: self.read(own, "max_visits", values::count),
            creates: own.text("creates").map(str::to_owned),
            must_write: own.text("must_write").map(str::to_owned),
            history: own.text("history").map(str::to_owned),
            for_each: if node_type.does_work() { for_each } else { None },
            group: self.group(own),
            join: None,
            template_sources: Vec::new(),
            attributes,
            edges: Vec::new(),
        };
        built.template_sources = template_sources(own, &built);
        built
    }

    fn workspace(&mut self, own: &Attributes) -> WorkspaceRules {
        WorkspaceRules {
            uses_worktree: self.read(own, "workspace", values::workspace),
            include: own.text("workspace.include").map(str::to_owned),
            scratch: own.text("workspace.scratch").map(str::to_owned),
            setup: own.text("workspace.setup").map(str::to_owned),
            is_setup_unconfined: self.read(own, "workspace.setup_sandbox", values::switch)
                == Some(false),
        }
    }

    fn edge(&mut self, edge: &GraphEdge) -> Edge {
        let own = &edge.attributes;
        Edge {
            to: self.graph.nodes[edge.to].id.clone(),
            label: own.text("label").map(|label| label.trim().to_owned()),
            condition: self.condition(own, "condition"),
            written_condition: name_in(own, "condition"),
            freeform: self.flag(own, "freeform"),
            weight: self.read(own, "weight", values::number).unwrap_or(0.0),
            max_visits: self.read(own, "max_visits", values::count).unwrap_or(0),
            loop_restart: self.flag(own, "loop_restart"),
            fidelity: self.fidelity(own, "fidelity"),
            thread: name_in(own, "thread_id"),
        }
    }

    fn condition(&mut self, own: &Attributes, name: &str) -> Option<Condition> {
        own.get(name).map(|attribute| {
            condition::parse(&attribute.value).unwrap_or_else(|why| {
                let message = format!("this condition is malformed: {why}");
                let fix = "write tests such as `outcome=success && context.n < 3`, and quote a \
                           value that holds an operator";
                let finding = Finding::error("condition_syntax", attribute.value_span, message);
                self.found.push(finding.fix(fix));
                // Keep a condition on the edge, so that the lints do not also report it as a plain
                // edge.
                Condition::Any(Vec::new())
            })
        })
    }

    fn retry(&mut self, own: &Attributes, inherited: &Inherited) -> RetryRules {
        let policy = self.read(own, "retry_policy", values::retry_policy);
        let retries = self.read(own, "max_retries", values::count).or(policy.map(|(n, _)| n));
        RetryRules {
            retries: retries.unwrap_or(inherited.retries),
            covers_failures: retries.is_some(),
            allow_partial: self.flag(own, "allow_partial"),
            backoff: policy.map_or(inherited.backoff, |(_, backoff)| backoff),
        }
    }

    /// The retry targets that name real nodes, in the order to try them.
    fn retry_targets(&mut self, own: &Attributes) -> Vec<NodeId> {
        let mut targets = Vec::new();
        for attribute in ["retry_target", "fallback_retry_target"].iter().filter_map(|n| own.get(n))
        {
            let target = attribute.value.trim();
            if self.index.contains_key(target) {
                targets.push(target.into());
                continue;
            }
            // A default applies to every node, but is reported only once.
            if !self.reported.insert(attribute.value_span) {
                continue;
            }
            let message =
                format!("`{}` names `{target}`, which is not a node", attribute.written_name);
            // A suggestion compares with every node, so only the first few findings get one.
            let ids = self.index.keys().map(NodeId::as_str);
            let fix =
                if self.reported.len() <= 50 { text::did_you_mean(target, ids) } else { None };
            let finding = Finding::warning("retry_target_exists", attribute.value_span, message);
            self.found.push(Finding { fix, ..finding });
        }
        targets
    }

    fn flag(&mut self, own: &Attributes, name: &str) -> bool {
        self.read(own, name, values::boolean).unwrap_or(false)
    }

    fn read<T>(&mut self, own: &Attributes, name: &str, parse: fn(&str) -> Parsed<T>) -> Option<T> {
        let attribute = own.get(name)?;
        let parsed = parse(&attribute.value).inspect_err(|expected| {
            let value = text::one_line(&attribute.value, 40);
            let message = format!("`{}` cannot be `{value}`", attribute.written_name);
            let finding = Finding::error("attribute_value", attribute.value_span, message);
            self.found.push(finding.fix(format!("use {expected}")));
        });
        parsed.ok()
    }
}
