//! The tools of one node, and all that happens to a call: the allowlist, the hooks, the write
//! tracker and the cut.

use std::sync::Arc;

use serde_json::Value;

use super::{Entry, Failure, Snapshot, Workbench, hooks};
use crate::model::{AgentParts, Hooks, ToolCall, ToolResult, ToolSpec, text};

pub(crate) struct Toolbox {
    pub specs: Vec<ToolSpec>,
    entries: Vec<Arc<Entry>>,
    hooks: Hooks,
    has_allowlist: bool,
}

impl Toolbox {
    pub(super) fn new(entries: Vec<Arc<Entry>>, agent: &AgentParts) -> Self {
        let (hooks, has_allowlist) = (agent.hooks.clone(), agent.tools.is_some());
        Self {
            specs: entries.iter().map(|entry| entry.spec.clone()).collect(),
            entries,
            hooks,
            has_allowlist,
        }
    }

    fn entry(&self, call: &ToolCall) -> Result<&Entry, String> {
        let Some(entry) = self.entries.iter().find(|entry| entry.spec.name == call.name) else {
            let names: Vec<_> = self.specs.iter().map(|spec| spec.name.as_str()).collect();
            let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            let name = text::one_line(&call.name, 80);
            let near = text::nearest(&name, self.specs.iter().map(|spec| spec.name.as_str()));
            let hint = near.map(|near| format!(" Did you mean `{near}`?")).unwrap_or_default();
            let why = if self.has_allowlist { "is not allowed here" } else { "does not exist" };
            return Err(format!("The tool `{name}` {why}.{hint} Your tools are: {names}."));
        };
        match call.arguments.as_str() {
            Some(written) => Err(format!(
                "The arguments are not a JSON object: {}",
                text::head_and_tail(written, 400)
            )),
            None => Ok(entry),
        }
    }

    pub fn can_write(&self) -> bool {
        self.specs.iter().any(|spec| !spec.is_read_only)
    }

    /// A call that will be refused changes nothing.
    pub fn only_reads(&self, call: &ToolCall) -> bool {
        self.entry(call).ok().is_none_or(|entry| entry.spec.is_read_only)
    }

    /// Whether making the call twice does just what making it once does.
    pub fn is_repeatable(&self, call: &ToolCall) -> bool {
        self.only_reads(call) || call.name.rsplit("__").next() == Some("write-file")
    }

    /// The result, cut to about `limit` bytes, and whether the tool ran. `None` if the step stopped first.
    pub async fn call(
        &self,
        call: &ToolCall,
        bench: &Workbench,
        label: &str,
        limit: usize,
    ) -> Option<(ToolResult, bool)> {
        let (said, files_written, has_run) = match self.admit(call, bench, label).await {
            Ok(entry) => {
                let (said, files_written) = run(entry, call, bench, label).await;
                (said, files_written, true)
            }
            Err(refusal) => (Err(refusal), Vec::new(), false),
        };
        let (output, is_error) = match said {
            Ok(output) if output.trim().is_empty() => ("[no output]".to_owned(), false),
            Ok(output) => (output, false),
            Err(Failure::Told(why)) => (why, true),
            Err(Failure::Stopped) => return None,
        };
        let output = cut(&bench.folder.redactor.text(&output), limit);
        Some((ToolResult { output, is_error, files_written }, has_run))
    }

    async fn admit(
        &self,
        call: &ToolCall,
        bench: &Workbench,
        label: &str,
    ) -> Result<&Entry, Failure> {
        let entry = self.entry(call)?;
        let Some(hook) = &self.hooks.pre else { return Ok(entry) };
        match hooks::run(hook, call, None, bench, label).await {
            Err(Failure::Told(why)) => Err(format!("A hook refused this call.\n{why}").into()),
            other => other.map(|()| entry),
        }
    }

    pub fn has_post_hook(&self) -> bool {
        self.hooks.post.is_some()
    }

    /// Runs the hook that follows a call, and returns its complaint, if it fails.
    pub async fn after(
        &self,
        call: &ToolCall,
        result: &ToolResult,
        bench: &Workbench,
        label: &str,
    ) -> Option<String> {
        match hooks::run(self.hooks.post.as_ref()?, call, Some(result), bench, label).await {
            Err(Failure::Told(why)) => Some(format!(
                "tool_hooks.post failed after {}: {}",
                call.name,
                text::one_line(&why, 300)
            )),
            _ => None,
        }
    }
}

async fn run(
    entry: &Entry,
    call: &ToolCall,
    bench: &Workbench,
    label: &str,
) -> (Result<String, Failure>, Vec<String>) {
    let within = match entry.repo.as_deref().map(|repo| bench.within(repo)).transpose() {
        Ok(within) => within,
        Err(why) => return (Err(why.into()), Vec::new()),
    };
    let bench = within.as_ref().unwrap_or(bench);
    let (folder, arguments) = match retyped(&call.arguments, &entry.spec.parameters) {
        Ok(arguments) => (&bench.folder, arguments),
        Err(why) => return (Err(why.into()), Vec::new()),
    };
    let work = || entry.runner.run(arguments.clone(), bench, label);
    if entry.spec.is_read_only {
        (work().await, Vec::new())
    } else if entry.writes_its_path {
        let said = work().await;
        let path = arguments["path"].as_str().filter(|_| said.is_ok());
        let written = path.and_then(|path| folder.resolve(path).ok());
        (said, written.iter().map(|path| folder.in_workspace(path)).collect())
    } else {
        let before = Snapshot::of(folder).await;
        (work().await, before.written_since(folder).await.unwrap_or_default())
    }
}

/// Models put numbers in quotes, and a script's YAML makes a number of `content: 3`. A fraction is
/// not made text, because `1.10` has already become `1.1`.
fn retyped(arguments: &Value, parameters: &Value) -> Result<Value, String> {
    let mut arguments = arguments.clone();
    for (name, value) in
        arguments.as_object_mut().into_iter().flatten().filter(|it| !it.1.is_null())
    {
        let read =
            value.as_str().and_then(|text| text.parse().ok()).unwrap_or_else(|| value.clone());
        let must_be = |what| Err(format!("Bad arguments: `{name}` must be {what}."));
        match parameters["properties"][name]["type"].as_str() {
            Some("string") if value.is_i64() || value.is_boolean() => {
                *value = value.to_string().into()
            }
            Some("string") if !value.is_string() => return must_be("text, in quotes"),
            Some("integer" | "number") if read.is_number() => *value = read,
            Some("integer") => return must_be("a whole number"),
            Some("boolean") if read.is_boolean() => *value = read,
            Some("boolean") => return must_be("true or false"),
            _ => {}
        }
    }
    Ok(arguments)
}

/// Between lines, where there are lines.
fn cut(output: &str, limit: usize) -> String {
    if output.len() <= limit {
        return output.to_owned();
    }
    let head = &output[..output.floor_char_boundary(limit / 2)];
    let tail = &output[output.ceil_char_boundary(output.len() - limit / 2)..];
    let is_most = |part: &&str| part.len() > limit / 4;
    let head = head.rsplit_once('\n').map(|(lines, _)| lines).filter(is_most).unwrap_or(head);
    let tail = tail.split_once('\n').map(|(_, lines)| lines).filter(is_most).unwrap_or(tail);
    format!(
        "{head}\n\
         [... the output was too long, and was cut here; ask for less at a time ...]\n\
         {tail}"
    )
}
