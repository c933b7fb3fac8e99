//! What a pipeline's file says about its picture. None of it affects a run.

use std::sync::Arc;

#[derive(Debug, Default)]
pub(crate) struct Appearance {
    /// The file has `rankdir=LR`.
    pub is_sideways: bool,
    /// In the order of the pipeline's.
    pub nodes: Vec<NodeLook>,
    /// Each comes after the one that holds it.
    pub clusters: Vec<Cluster>,
}

#[derive(Debug)]
pub(crate) struct NodeLook {
    pub label: Option<Arc<str>>,
    pub shape: Option<Arc<str>>,
    /// The innermost that it is in.
    pub cluster: Option<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Cluster {
    pub label: String,
    pub parent: Option<usize>,
}
