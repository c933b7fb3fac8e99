//! Compiles the pipelines that a pipeline names, each once, however deep they go.

use std::collections::{BTreeMap, VecDeque};

use super::{Catalog, Compiled, Surroundings, Unreadable, compile_one};
use crate::model::{Finding, Pipeline, Severity, SourceFile, Span};

/// Only links that loop could name so many.
const MOST_CHILDREN: usize = 1000;

/// A child's own files are sought beside it first.
struct Beside<'a> {
    file: &'a str,
    outer: &'a mut dyn Surroundings,
}

impl Beside<'_> {
    fn seek(
        &mut self,
        name: &str,
        read: fn(&mut dyn Surroundings, &str) -> Result<String, Unreadable>,
    ) -> Result<(String, String), Unreadable> {
        let folder = self.file.rsplit_once('/').filter(|_| !name.starts_with('/'));
        if let Some(near) = folder.map(|(folder, _)| tidy(&format!("{folder}/{name}"))) {
            match read(self.outer, &near) {
                Err(Unreadable::Missing { .. }) => {}
                found => return Ok((near, found?)),
            }
        }
        Ok((tidy(name), read(self.outer, &tidy(name))?))
    }
}

impl Surroundings for Beside<'_> {
    fn read(&mut self, name: &str) -> Result<String, Unreadable> {
        Ok(self.seek(name, |outer, name| outer.read(name))?.1)
    }

    fn layer(&mut self, name: &str) -> Result<String, Unreadable> {
        Ok(self.seek(name, |outer, name| outer.layer(name))?.1)
    }

    fn catalog(&self) -> &Catalog {
        self.outer.catalog()
    }
}

/// Without `.` and `a/..`, so that one file has one name.
fn tidy(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| *part != ".") {
        match parts.last() {
            Some(&last) if part == ".." && last != ".." && !str::is_empty(last) => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

/// The pipeline and all its children. An error in any is an error of the whole.
pub(crate) fn compile(source: &SourceFile, outside: &mut dyn Surroundings) -> Compiled {
    let mut waiting = VecDeque::from([(String::new(), source.clone())]);
    let (mut all, mut diagnostics, mut counts) = (BTreeMap::new(), Vec::new(), None);
    while let Some((file, source)) = waiting.pop_front() {
        let mut beside = Beside { file: &file, outer: outside };
        let (mut compiled, places) = compile_one(&source, &mut beside);
        let mut found = Vec::new();
        for (at, name, span) in places {
            let name = name.trim_start_matches('@');
            let name = if name.contains('.') { name.to_owned() } else { format!("{name}.dot") };
            match beside.seek(&name, |outer, name| outer.read(name)) {
                Ok(_) if all.len() + waiting.len() > MOST_CHILDREN => {
                    found.push(Finding::error("limit", span, "there are too many child pipelines"));
                }
                Ok((name, text)) => {
                    let nodes = compiled.pipeline.iter_mut().map(|it| &mut it.nodes[at]);
                    nodes
                        .flat_map(|node| &mut node.child)
                        .for_each(|child| child.pipeline.clone_from(&name));
                    if name != file
                        && !all.contains_key(&name)
                        && waiting.iter().all(|it| it.0 != name)
                    {
                        waiting.push_back((name.clone(), SourceFile { name, text }));
                    }
                }
                Err(why) => found.push(unreadable(&name, span, why)),
            }
        }
        counts.get_or_insert((compiled.nodes, compiled.edges));
        diagnostics.extend(compiled.diagnostics.into_iter().chain(source.locate(found)));
        all.insert(file, compiled.pipeline);
    }
    let is_valid = diagnostics.iter().all(|it| it.severity != Severity::Error);
    let root = all.remove("").flatten().filter(|_| is_valid);
    let takes_updates = root.as_ref().is_none_or(|root| root.takes_updates);
    let under_root =
        |child: Pipeline| Pipeline { takes_updates: takes_updates && child.takes_updates, ..child };
    let children =
        all.into_iter().filter_map(|(file, child)| Some((file, under_root(child?)))).collect();
    let (nodes, edges) = counts.unwrap_or_default();
    Compiled { pipeline: root.map(|root| Pipeline { children, ..root }), diagnostics, nodes, edges }
}

fn unreadable(name: &str, span: Span, why: Unreadable) -> Finding {
    match why {
        Unreadable::Broken(why) => Finding::error("missing_file", span, why),
        Unreadable::Missing { sought } => {
            Finding::error("missing_file", span, format!("cannot find the child pipeline `{name}`"))
                .fix(format!("put it beside this file, or in one of: {}", sought.join(", ")))
        }
    }
}
