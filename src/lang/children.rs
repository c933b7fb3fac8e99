//! Compiles a pipeline and its child pipelines at every depth. Each file is compiled once.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use super::quota::Quotas;
use super::usage::KeyUsage;
use super::{
    Catalog, Compiled, Graph, SourceLoader, Unreadable, compile_one, first_findings, lint,
};
use crate::model::{ChildSpec, Finding, NodeKind, Pipeline, Severity, SourceFile, Span};

/// In practice only a cycle of symbolic links reaches this limit.
const MAX_CHILDREN: usize = 1000;

const MAX_FILE_BYTES: usize = 64 * 1024 * 1024;

/// The children, `@file`s and prompt layers that have been read.
#[derive(Default)]
struct FilesRead {
    names: HashSet<String>,
    bytes: usize,
}

impl FilesRead {
    fn check(&self) -> Result<(), Unreadable> {
        if self.bytes > MAX_FILE_BYTES {
            let why = "a pipeline may have at most 64 MiB of children, files and prompt layers";
            return Err(Unreadable::Broken(why.to_owned()));
        }
        Ok(())
    }
}

/// Searches for a child pipeline's files in the child's own folder first.
struct ChildFiles<'a> {
    file: &'a str,
    outer: &'a mut dyn SourceLoader,
    files_read: &'a mut FilesRead,
}

impl ChildFiles<'_> {
    fn load(
        &mut self,
        name: &str,
        read: fn(&mut dyn SourceLoader, &str) -> Result<String, Unreadable>,
    ) -> Result<(String, String), Unreadable> {
        self.files_read.check()?;
        let (name, text) = self.search(name, read)?;
        if self.files_read.names.insert(name.clone()) {
            self.files_read.bytes += text.len();
        }
        self.files_read.check()?;
        Ok((name, text))
    }

    fn search(
        &mut self,
        name: &str,
        read: fn(&mut dyn SourceLoader, &str) -> Result<String, Unreadable>,
    ) -> Result<(String, String), Unreadable> {
        if let Some((folder, _)) = self.file.rsplit_once('/')
            && !name.starts_with('/')
        {
            let near = normalize_path(&format!("{folder}/{name}"));
            match read(self.outer, &near) {
                Err(Unreadable::Missing { .. }) => {}
                found => return Ok((near, found?)),
            }
        }
        Ok((normalize_path(name), read(self.outer, &normalize_path(name))?))
    }
}

impl SourceLoader for ChildFiles<'_> {
    fn read(&mut self, name: &str) -> Result<String, Unreadable> {
        Ok(self.load(name, |outer, name| outer.read(name))?.1)
    }

    fn layer(&mut self, name: &str) -> Result<String, Unreadable> {
        Ok(self.load(name, |outer, name| outer.layer(name))?.1)
    }

    fn catalog(&self) -> &Catalog {
        self.outer.catalog()
    }
}

/// Removes `.` and `a/..`, so that each file has one name.
fn normalize_path(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| *part != ".") {
        match parts.last() {
            Some(&last) if part == ".." && last != ".." && !str::is_empty(last) => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

/// One file: the pipeline, or one of its children.
struct Unit {
    /// The file's key in [`Pipeline::children`]. Empty for the root pipeline.
    file: String,
    source: SourceFile,
    built: Option<(Graph, Pipeline)>,
    findings: Vec<Finding>,
}

/// Compiles and lints the pipeline and all its children. An error in any file rejects the whole
/// pipeline.
pub(crate) fn compile(source: &SourceFile, loader: &mut dyn SourceLoader) -> Compiled {
    let mut units = compile_units(source, loader);
    let built = units.iter().filter_map(|unit| Some((&*unit.file, &unit.built.as_ref()?.1)));
    let by_file: BTreeMap<_, _> = built.collect();
    let usage = KeyUsage::of(by_file.values().copied());
    let mut mistakes = Vec::new();
    for unit in &units {
        mistakes.push(unit.built.as_ref().map(|(graph, pipeline)| {
            lint::find_mistakes(graph, pipeline, loader.catalog(), &usage, &by_file)
        }));
    }
    for (unit, mistakes) in units.iter_mut().zip(mistakes) {
        unit.findings.extend(mistakes.unwrap_or_default());
    }
    link(units)
}

/// Compiles the pipeline of a stored run. Skips the lints that only decide whether a run may start,
/// so that a lint added in a later release cannot block resuming.
pub(crate) fn compile_recorded(source: &SourceFile, loader: &mut dyn SourceLoader) -> Compiled {
    link(compile_units(source, loader))
}

fn compile_units(source: &SourceFile, loader: &mut dyn SourceLoader) -> Vec<Unit> {
    let mut waiting = VecDeque::from([(String::new(), source.clone())]);
    let mut units: Vec<Unit> = Vec::new();
    let (mut quotas, mut files_read) = (Quotas::default(), FilesRead::default());
    while let Some((file, source)) = waiting.pop_front() {
        let mut child_files =
            ChildFiles { file: &file, outer: loader, files_read: &mut files_read };
        let mut findings = Vec::new();
        let mut built = compile_one(&source, &mut child_files, &mut quotas, &mut findings);
        // Maps each written name to its file, so that a child that many nodes name is read once.
        let mut files = HashMap::new();
        for (child, span) in built.iter_mut().flat_map(|(graph, it)| children_of(graph, it)) {
            let name = child.pipeline.trim_start_matches('@');
            let name = if name.contains('.') { name.to_owned() } else { format!("{name}.dot") };
            if !files.contains_key(&name) {
                match child_files.load(&name, |outer, name| outer.read(name)) {
                    Ok(_) if units.len() + waiting.len() > MAX_CHILDREN => {
                        let message = "there are too many child pipelines";
                        findings.push(Finding::error("limit", span, message));
                        break;
                    }
                    Ok((found, text)) => {
                        files.insert(name.clone(), found.clone());
                        if found != file
                            && units.iter().all(|it| it.file != found)
                            && waiting.iter().all(|it| it.0 != found)
                        {
                            waiting.push_back((found.clone(), SourceFile { name: found, text }));
                        }
                    }
                    Err(why) => findings.push(unreadable(&name, span, why)),
                }
            }
            if let Some(found) = files.get(&name) {
                child.pipeline.clone_from(found);
            }
        }
        let is_past_a_limit =
            findings.iter().any(|it| it.rule == "limit" && it.severity == Severity::Error);
        units.push(Unit { file, source, built, findings });
        // Stop here, because the remaining children would only exceed the same limit.
        if is_past_a_limit {
            break;
        }
    }
    units
}

/// Each child that a node names, and where the name is written.
fn children_of<'a>(
    graph: &'a Graph,
    pipeline: &'a mut Pipeline,
) -> impl Iterator<Item = (&'a mut ChildSpec, Span)> {
    pipeline.nodes.iter_mut().zip(&graph.nodes).filter_map(|(node, written)| {
        let name = written.attributes.get("pipeline").or(graph.attributes.get("pipeline"))?;
        let NodeKind::Child { spec, .. } = &mut node.kind else { return None };
        Some((spec.as_mut()?, name.value_span))
    })
}

fn link(units: Vec<Unit>) -> Compiled {
    let root_graph = units.first().and_then(|unit| unit.built.as_ref()).map(|(graph, _)| graph);
    let (nodes, edges) = root_graph.map_or((0, 0), |graph| (graph.nodes.len(), graph.edges.len()));
    let (mut all, mut diagnostics) = (BTreeMap::new(), Vec::new());
    for Unit { file, source, built, findings } in units {
        diagnostics.extend(source.locate(first_findings(findings)));
        all.extend(built.map(|(_, pipeline)| (file, pipeline)));
    }
    let is_valid = diagnostics.iter().all(|it| it.severity != Severity::Error);
    let root = if is_valid { all.remove("") } else { None };
    let allows_context_updates = root.as_ref().is_none_or(|root| root.allows_context_updates);
    for child in all.values_mut() {
        child.allows_context_updates &= allows_context_updates;
    }
    let pipeline = root.map(|root| Pipeline { children: all, ..root });
    Compiled { pipeline, diagnostics, nodes, edges }
}

fn unreadable(name: &str, span: Span, why: Unreadable) -> Finding {
    match why {
        Unreadable::Broken(why) => Finding::error("missing_file", span, why),
        Unreadable::Missing { searched } => {
            Finding::error("missing_file", span, format!("cannot find the child pipeline `{name}`"))
                .fix(format!("put it beside this file, or in one of: {}", searched.join(", ")))
        }
    }
}
