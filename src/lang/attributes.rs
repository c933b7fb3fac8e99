//! The names of all attributes that mean something to Orchestra or to Graphviz.

use super::aliases::Family;
use super::stylesheet;

const GRAPH: &str = "goal model_stylesheet inputs default_max_retries retry_policy retry_target \
    fallback_retry_target default_fidelity default_thread_id max_node_visits on_failure \
    loop_restart_persist_keys context_updates pipeline stack.child_workdir workspace workspace.include \
    workspace.setup tool_hooks.pre tool_hooks.post";

const NODE: &str = "type prompt system_prompt tool_command timeout cwd goal_gate auto_status \
    allow_partial max_retries retry_policy retry_target fallback_retry_target max_visits \
    on_failure exit_code report halt fidelity thread_id output_schema creates must_write for_each \
    max_parallel max_items error_policy join_policy k quorum_percent merge isolate distribute duration \
    question show history mode human.default_choice agent agent.role agent.persona agent.personality \
    agent.task agent.tools agent.mode pipeline manager.stop_condition manager.actions \
    manager.poll_interval manager.max_cycles stack.child_autostart stack.child_workdir \
    message title body base draft hooks \
    tool_hooks.pre tool_hooks.post";

const EDGE: &str = "condition max_visits loop_restart fidelity thread_id freeform";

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

/// Orchestra's own attributes for the graph, a node or an edge.
pub(super) fn ours(family: Family) -> impl Iterator<Item = &'static str> {
    let (names, model): (_, &[&str]) = match family {
        Family::GraphAttribute => (GRAPH, &stylesheet::PROPERTIES),
        Family::NodeAttribute => (NODE, &stylesheet::PROPERTIES),
        _ => (EDGE, &[]),
    };
    names.split_whitespace().chain(model.iter().copied())
}

pub(super) fn known(family: Family) -> impl Iterator<Item = &'static str> {
    ours(family).chain(GRAPHVIZ.split_whitespace())
}

/// `set.KEY` and `input.NAME` take any name.
pub(super) fn is_open_ended(family: Family, name: &str) -> bool {
    let rest = name.strip_prefix("set.").or_else(|| name.strip_prefix("input."));
    family == Family::NodeAttribute && rest.is_some_and(|rest| !rest.is_empty())
}
