//! The attributes that affect only a pipeline's picture, never its run.

use std::sync::Arc;

#[derive(Debug, Default)]
pub(crate) struct Appearance {
    /// Whether the graph has `rankdir=LR`.
    pub is_left_to_right: bool,
    /// One entry for each node, in the order of `Pipeline::nodes`.
    pub nodes: Vec<NodeAppearance>,
    /// Each cluster comes after the cluster that contains it.
    pub clusters: Vec<SubgraphCluster>,
}

#[derive(Debug)]
pub(crate) struct NodeAppearance {
    pub label: Option<Arc<str>>,
    pub shape: Option<Arc<str>>,
    /// The index of the innermost cluster that contains the node.
    pub cluster: Option<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct SubgraphCluster {
    pub label: String,
    pub parent: Option<usize>,
}
