//! The table of attributes: each one's name, where it applies, and whether it is a template.
//!
//! The lints and the search for unused or missing inputs read this table. `build` parses the values.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::aliases::{self, Namespace};
use super::graph::{Attribute, Attributes};
use super::spelling;
use crate::model::NodeType::{
    Child, Codergen, Commit, Exit, FanIn, Human, Parallel, PullRequest, Start, Tool, Wait,
};
use crate::model::{Node, NodeType, TemplateSource};
use Rendered::{Always, AlwaysLinted, IfBody, WhereItApplies};
use TemplateKind::{Command, Prompt, Text};

const TABLE: &[AttributeSpec] = &[
    graph("goal").template(Text, Always),
    graph("model_stylesheet"),
    graph("inputs"),
    graph("default_max_retries"),
    graph("retry_policy"),
    graph("retry_target"),
    graph("fallback_retry_target"),
    graph("default_fidelity"),
    graph("default_thread_id"),
    graph("max_node_visits"),
    graph("on_failure"),
    graph("loop_restart_persist_keys"),
    graph("context_updates"),
    graph("pipeline"),
    graph("stack.child_workdir").template(Text, AlwaysLinted),
    graph("workspace"),
    graph("workspace.include").template(Text, Always),
    graph("workspace.scratch").template(Text, Always),
    graph("workspace.setup").template(Command, Always),
    graph("workspace.setup_sandbox"),
    graph("tool_hooks.pre"),
    graph("tool_hooks.post"),
    graph("llm_model"),
    graph("llm_provider"),
    graph("reasoning_effort"),
    graph("backend"),
    graph("max_tokens"),
    graph("max_turns"),
    graph("cli_agent"),
    node("type"),
    node("prompt").on(PROMPT_USERS).template(Prompt, IfBody),
    node("system_prompt").on(SYSTEM_PROMPT_USERS).template(Prompt, Always),
    node("tool_command").on(TOOLS).template(Command, WhereItApplies),
    node("timeout"),
    node("cwd").on(CWD_USERS).template(Text, Always),
    node("sandbox").on(PROCESS_STARTERS),
    node("goal_gate").on(GOAL_GATES),
    node("auto_status"),
    node("allow_partial"),
    node("max_retries"),
    node("retry_policy"),
    node("retry_target"),
    node("fallback_retry_target"),
    node("max_visits"),
    node("on_failure"),
    node("exit_code").on(EXITS),
    node("report").on(EXITS).template(Text, AlwaysLinted),
    node("halt").on(EXITS),
    node("fidelity").on(MODEL_USERS),
    node("thread_id").on(MODEL_USERS),
    node("output_schema").on(SCHEMA_USERS),
    node("creates").on(FILE_WRITERS).template(Text, Always),
    node("must_write").on(FILE_WRITERS).template(Text, Always),
    node("for_each").on(WORK_STEPS),
    node("max_parallel").on(GROUPS),
    node("max_items").on(LISTS),
    node("error_policy").on(GROUPS),
    node("join_policy").on(GROUPS),
    node("k").on(GROUPS),
    node("quorum_percent").on(GROUPS),
    node("merge").on(GROUPS),
    node("isolate"),
    node("distribute"),
    node("duration").on(WAITS),
    node("question").on(GATES).template(Text, AlwaysLinted),
    node("show").on(GATES).template(Text, AlwaysLinted),
    node("history").on(AGENTS).template(Text, Always),
    node("mode"),
    node("human.default_choice").on(GATES),
    node("agent").on(AGENTS),
    node("agent.role").on(AGENTS),
    node("agent.persona").on(AGENTS),
    node("agent.personality").on(AGENTS),
    node("agent.task").on(AGENTS).template(Prompt, WhereItApplies),
    node("agent.tools").on(AGENTS),
    node("agent.mode").on(CHAT_USERS),
    node("pipeline").on(CHILDREN),
    node("manager.stop_condition").on(CHILDREN),
    node("manager.actions").on(CHILDREN),
    node("manager.poll_interval").on(CHILDREN),
    node("manager.max_cycles").on(CHILDREN),
    node("stack.child_autostart"),
    node("stack.child_workdir").on(CHILDREN).template(Text, WhereItApplies),
    node("message").on(COMMITS).template(Text, WhereItApplies),
    node("title").on(PULL_REQUESTS).template(Text, WhereItApplies).tolerated_elsewhere(),
    node("body").on(PULL_REQUESTS).template(Text, WhereItApplies),
    node("base").on(PULL_REQUESTS).template(Text, WhereItApplies),
    node("draft").on(PULL_REQUESTS),
    node("hooks").on(COMMITS),
    node("fail_on_sigpipe").on(TOOLS),
    node("tool_hooks.pre").on(AGENTS),
    node("tool_hooks.post").on(AGENTS),
    node("llm_model").on(MODEL_USERS),
    node("llm_provider").on(MODEL_USERS),
    node("reasoning_effort").on(MODEL_USERS),
    node("backend").on(MODEL_USERS),
    node("max_tokens").on(MODEL_USERS),
    node("max_turns").on(MODEL_USERS),
    node("cli_agent").on(MODEL_USERS),
    edge("condition"),
    edge("max_visits"),
    edge("loop_restart"),
    edge("fidelity"),
    edge("thread_id"),
    edge("freeform"),
];

/// The rules for node attributes that are not in [`TABLE`] and start with one of these prefixes.
const PREFIXES: &[AttributeSpec] = &[
    node("set.").template(Text, Always),
    node("input.").on(CHILDREN).template(Text, AlwaysLinted),
    node("manager.").on(CHILDREN),
];

const LLM_STEP: &str = "an LLM step (`shape=box`)";
const LLM_STEP_OR_TOOL: &str = "an LLM step or a tool";

/// Includes the start and exits, because other engines' generators set a model on every node.
const MODEL_USERS: NodeSet = of_types(&[Codergen, FanIn, Commit, Start, Exit], LLM_STEP);
const PROMPT_USERS: NodeSet = of_types(&[Codergen, FanIn, Human, Child], LLM_STEP);
const SYSTEM_PROMPT_USERS: NodeSet = of_types(&[Codergen, FanIn, Commit], LLM_STEP);
const CHAT_USERS: NodeSet = of_types(&[Codergen], LLM_STEP);
const AGENTS: NodeSet = of_types(&[Codergen, FanIn], LLM_STEP);
const CWD_USERS: NodeSet =
    of_types(&[Codergen, FanIn, Tool, Commit, PullRequest], LLM_STEP_OR_TOOL);
const PROCESS_STARTERS: NodeSet = of_types(
    &[Codergen, FanIn, Tool, Commit, PullRequest, Exit],
    "each LLM step or tool that needs it",
);
const SCHEMA_USERS: NodeSet = of_types(&[Codergen, FanIn, Tool], LLM_STEP_OR_TOOL);
const TOOLS: NodeSet = of_types(&[Tool], "a tool (`shape=parallelogram`)");
const GATES: NodeSet = of_types(&[Human], "a gate (`shape=hexagon`)");
const WAITS: NodeSet = of_types(&[Wait], "a wait (`shape=insulator`)");
const COMMITS: NodeSet = of_types(&[Commit], "a node with `type=commit`");
const PULL_REQUESTS: NodeSet = of_types(&[PullRequest], "a node with `type=pull_request`");
const EXITS: NodeSet = of_types(&[Exit], "an exit (`shape=Msquare`)");
const CHILDREN: NodeSet = of_types(&[Child], "a child (`shape=house`)");
const LISTS: NodeSet = matching(|node| node.for_each.is_some(), "a node with `for_each`");
const FILE_WRITERS: NodeSet =
    matching(|node| node.node_type().does_work() || node.node_type() == FanIn, LLM_STEP_OR_TOOL);
const WORK_STEPS: NodeSet = matching(
    |node| node.node_type().does_work(),
    "a step that does work, such as an LLM step or a tool",
);
/// `goal_gate=false` is harmless on any node.
const GOAL_GATES: NodeSet = matching(
    |node| !node.goal_gate || !matches!(node.node_type(), Start | Exit),
    "the step that must pass",
);
const GROUPS: NodeSet = NodeSet {
    members: Members::Groups,
    description: "a fan-out, its join, or a node with `for_each`",
};

/// One row of [`TABLE`].
struct AttributeSpec {
    name: &'static str,
    /// Whether the attribute belongs to the graph, a node or an edge.
    owner: Namespace,
    /// The nodes that the attribute has an effect on. `None` means all of them.
    applies_to: Option<NodeSet>,
    /// On other nodes the attribute is probably a description, so it is not reported.
    is_tolerated_elsewhere: bool,
    template: Option<(TemplateKind, Rendered)>,
}

/// What a template's text is for, which decides how it is rendered and linted.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum TemplateKind {
    Prompt,
    Command,
    Text,
}

/// On which nodes an attribute counts as a template.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rendered {
    /// On the nodes that the attribute applies to. This is the usual choice.
    WhereItApplies,
    /// On any node, because the value is a field of every [`Node`].
    Always,
    /// The same as `WhereItApplies`, but the lints check the text on other nodes too.
    AlwaysLinted,
    /// Only where the attribute supplies [`Node::body`].
    IfBody,
}

#[derive(Clone, Copy)]
struct NodeSet {
    members: Members,
    /// Completes the advice "it belongs on ...".
    description: &'static str,
}

#[derive(Clone, Copy)]
enum Members {
    Types(&'static [NodeType]),
    Matching(fn(&Node) -> bool),
    /// The nodes that start or join parallel branches or items.
    Groups,
}

const fn of_types(types: &'static [NodeType], description: &'static str) -> NodeSet {
    NodeSet { members: Members::Types(types), description }
}

const fn matching(test: fn(&Node) -> bool, description: &'static str) -> NodeSet {
    NodeSet { members: Members::Matching(test), description }
}

const fn graph(name: &'static str) -> AttributeSpec {
    AttributeSpec::new(Namespace::GraphAttribute, name)
}

const fn node(name: &'static str) -> AttributeSpec {
    AttributeSpec::new(Namespace::NodeAttribute, name)
}

const fn edge(name: &'static str) -> AttributeSpec {
    AttributeSpec::new(Namespace::EdgeAttribute, name)
}

impl AttributeSpec {
    const fn new(owner: Namespace, name: &'static str) -> Self {
        Self { name, owner, applies_to: None, is_tolerated_elsewhere: false, template: None }
    }

    const fn on(self, nodes: NodeSet) -> Self {
        Self { applies_to: Some(nodes), ..self }
    }

    const fn template(self, kind: TemplateKind, rendered: Rendered) -> Self {
        Self { template: Some((kind, rendered)), ..self }
    }

    const fn tolerated_elsewhere(self) -> Self {
        Self { is_tolerated_elsewhere: true, ..self }
    }

    fn for_node_attribute(name: &str) -> Option<&'static Self> {
        static BY_NAME: LazyLock<HashMap<&str, &AttributeSpec>> = LazyLock::new(|| {
            specs(Namespace::NodeAttribute).map(|spec| (spec.name, spec)).collect()
        });
        let exact = BY_NAME.get(name).copied();
        exact.or_else(|| PREFIXES.iter().find(|spec| name.starts_with(spec.name)))
    }

    /// `is_join` says whether some fan-out's branches meet at `node`.
    fn applies(&self, node: &Node, is_join: bool) -> bool {
        self.applies_to.is_none_or(|nodes| match nodes.members {
            Members::Types(types) => types.contains(&node.node_type()),
            Members::Matching(test) => test(node),
            Members::Groups => {
                is_join
                    || node.join.is_some()
                    || node.for_each.is_some()
                    || matches!(node.node_type(), Parallel | FanIn)
            }
        })
    }
}

fn specs(owner: Namespace) -> impl Iterator<Item = &'static AttributeSpec> {
    TABLE.iter().filter(move |spec| spec.owner == owner)
}

/// If the attribute has no effect on `node`, describes the nodes that it belongs on.
pub(super) fn belongs_elsewhere(name: &str, node: &Node, is_join: bool) -> Option<&'static str> {
    let spec = AttributeSpec::for_node_attribute(name)?;
    if spec.is_tolerated_elsewhere || spec.applies(node, is_join) {
        return None;
    }
    Some(spec.applies_to?.description)
}

/// An attribute whose value the lints check as a template.
pub(super) struct TemplateAttribute<'a> {
    pub attribute: &'a Attribute,
    pub kind: TemplateKind,
    /// False if the graph or node that has the attribute does not render it.
    is_rendered: bool,
}

impl TemplateAttribute<'_> {
    /// The template's text, if a run renders it.
    pub fn rendered_source(&self) -> Option<TemplateSource> {
        self.is_rendered.then(|| TemplateSource {
            text: self.attribute.value.clone(),
            is_command: self.kind == Command,
        })
    }
}

pub(super) fn graph_templates(written: &Attributes) -> impl Iterator<Item = TemplateAttribute<'_>> {
    specs(Namespace::GraphAttribute).filter_map(move |spec| {
        let (kind, rendered) = spec.template?;
        let attribute = written.get(spec.name)?;
        Some(TemplateAttribute { attribute, kind, is_rendered: rendered == Always })
    })
}

pub(super) fn node_templates<'a>(
    written: &'a Attributes,
    node: &'a Node,
) -> impl Iterator<Item = TemplateAttribute<'a>> {
    written.iter().filter_map(move |(name, attribute)| {
        let is_body = || node.body() == Some(&*attribute.value);
        // Graphviz's `label` stands in for a missing prompt or question.
        if name == "label" {
            let kind = match node.node_type() {
                Codergen => Prompt,
                Human => Text,
                _ => return None,
            };
            return is_body().then_some(TemplateAttribute { attribute, kind, is_rendered: true });
        }
        let spec = AttributeSpec::for_node_attribute(name)?;
        let (kind, rendered) = spec.template?;
        let is_rendered = match rendered {
            Always => true,
            WhereItApplies | AlwaysLinted => spec.applies(node, false),
            IfBody => is_body(),
        };
        let is_linted = is_rendered || rendered == AlwaysLinted;
        is_linted.then_some(TemplateAttribute { attribute, kind, is_rendered })
    })
}

const GRAPHVIZ: &str = "_background area arrowhead arrowsize arrowtail bb beautify bgcolor center \
    charset class cluster clusterrank color colorscheme comment compound concentrate constraint \
    Damping decorate defaultdist dim dimen dir diredgeconstraints distortion dpi edgehref \
    edgetarget edgetooltip edgeURL epsilon esep fillcolor fixedsize fontcolor fontname fontnames \
    fontpath fontsize forcelabels gradientangle group head_lp headclip headhref headlabel \
    headport headtarget headtooltip headURL height href id image imagepath imagepos imagescale \
    inputscale K label label_scheme labelangle labeldistance labelfloat labelfontcolor \
    labelfontname labelfontsize labelhref labeljust labelloc labeltarget labeltooltip labelURL \
    landscape layer layerlistsep layers layerselect layersep layout len levels levelsgap lhead \
    lheight linelength lp ltail lwidth margin maxiter mclimit mindist minlen mode newrank nodesep \
    nojustify normalize notranslate nslimit nslimit1 oneblock ordering orientation outputorder \
    overlap overlap_scaling overlap_shrink pack packmode pad page pagedir pencolor penwidth \
    peripheries pin pos quadtree quantum radius rank rankdir ranksep ratio rects regular \
    remincross repulsiveforce resolution root rotate rotation samehead sametail samplepoints \
    scale searchsize sep shape shapefile showboxes sides size skew smoothing sortv splines start \
    style stylesheet tail_lp tailclip tailhref taillabel tailport tailtarget tailtooltip tailURL \
    target TBbalance tooltip truecolor URL vertices viewport voro_margin weight width xdotversion \
    xlabel xlp z";

/// The names of Orchestra's own attributes for the graph, a node or an edge.
pub(super) fn ours(namespace: Namespace) -> impl Iterator<Item = &'static str> {
    specs(namespace).map(|spec| spec.name)
}

pub(super) fn known(namespace: Namespace) -> impl Iterator<Item = &'static str> {
    ours(namespace).chain(GRAPHVIZ.split_whitespace())
}

pub(super) fn is_graphviz(name: &str) -> bool {
    GRAPHVIZ.split_whitespace().any(|known| known == name)
}

/// Every name that affects a run: Orchestra's attributes, their aliases, and the Graphviz
/// attributes that Orchestra reads.
pub(super) fn effective(namespace: Namespace) -> impl Iterator<Item = &'static str> {
    let of_graphviz: &[&str] = match namespace {
        Namespace::NodeAttribute => &["shape", "label", "class"],
        Namespace::EdgeAttribute => &["label", "weight"],
        _ => &[],
    };
    ours(namespace).chain(aliases::others(namespace)).chain(of_graphviz.iter().copied())
}

/// The option of `orchestra run` that an author may have meant by an attribute called `name`.
pub(super) fn run_flag(name: &str) -> Option<String> {
    const FLAGS: [&str; 3] = ["max-cost", "max-time", "auto-approve"];
    let flag = spelling::same_or_typo_of(name, FLAGS)?;
    Some(format!("--{flag}"))
}

/// `set.KEY` and `input.NAME` take any name.
pub(super) fn is_open_ended(namespace: Namespace, name: &str) -> bool {
    let rest = name.strip_prefix("set.").or_else(|| name.strip_prefix("input."));
    namespace == Namespace::NodeAttribute && rest.is_some_and(|rest| !rest.is_empty())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::lang::stylesheet;

    #[test]
    fn no_attribute_has_two_rows() {
        let mut seen = HashSet::new();
        for spec in TABLE {
            assert!(seen.insert((spec.owner, spec.name)), "{}", spec.name);
        }
    }

    #[test]
    fn every_stylesheet_property_is_an_attribute_of_nodes_and_of_the_graph() {
        for property in stylesheet::PROPERTIES {
            for owner in [Namespace::NodeAttribute, Namespace::GraphAttribute] {
                assert!(ours(owner).any(|name| name == property), "{property}");
            }
        }
    }
}
