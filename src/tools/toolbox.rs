//! The tools of one node, and the path of each call: the allowlist, the hooks, the write tracker
//! and the limit on output.

use std::sync::Arc;

use serde_json::Value;

use super::{CallFailure, Origin, ToolEntry, ToolRuntime, WriteTracker, hooks};
use crate::model::{AgentParts, Hooks, ToolCall, ToolResult, ToolSpec, text};

pub(crate) struct Toolbox {
    pub specs: Vec<ToolSpec>,
    entries: Vec<Arc<ToolEntry>>,
    hooks: Hooks,
    has_allowlist: bool,
}

impl Toolbox {
    pub(super) fn new(entries: Vec<Arc<ToolEntry>>, agent: &AgentParts) -> Self {
        let (hooks, has_allowlist) = (agent.hooks.clone(), agent.tools.is_some());
        Self {
            specs: entries.iter().map(|entry| entry.spec.clone()).collect(),
            entries,
            hooks,
            has_allowlist,
        }
    }

    fn entry(&self, call: &ToolCall) -> Result<&ToolEntry, String> {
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

    /// Whether the call changes nothing. That includes a call that will be refused.
    pub fn only_reads(&self, call: &ToolCall) -> bool {
        self.entry(call).ok().is_none_or(|entry| entry.spec.is_read_only)
    }

    /// Whether the call is idempotent.
    pub fn is_repeatable(&self, call: &ToolCall) -> bool {
        self.only_reads(call) || call.name.rsplit("__").next() == Some("write-file")
    }

    /// Returns the result, cut to about `limit` bytes, and whether the tool ran.
    /// Returns `None` if the step was cancelled first.
    pub async fn call(
        &self,
        call: &ToolCall,
        runtime: &ToolRuntime,
        label: &str,
        limit: usize,
    ) -> Option<(ToolResult, bool)> {
        let (result, files_written, has_run) = match self.authorize(call, runtime, label).await {
            Ok(entry) => {
                let (result, files_written) = run(entry, call, runtime, label).await;
                (result, files_written, true)
            }
            Err(refusal) => (Err(refusal), Vec::new(), false),
        };
        let (output, is_error) = match result {
            Ok(output) if output.trim().is_empty() => ("[no output]".to_owned(), false),
            Ok(output) => (output, false),
            Err(CallFailure::Message(why)) => (why, true),
            Err(CallFailure::Cancelled) => return None,
        };
        let output = cut(&runtime.folder.redactor.text(&output), limit);
        Some((ToolResult { output, is_error, files_written }, has_run))
    }

    /// Finds the tool, unless the allowlist or `tool_hooks.pre` refuses the call.
    async fn authorize(
        &self,
        call: &ToolCall,
        runtime: &ToolRuntime,
        label: &str,
    ) -> Result<&ToolEntry, CallFailure> {
        let entry = self.entry(call)?;
        let Some(hook) = &self.hooks.pre else { return Ok(entry) };
        match hooks::run(hook, call, None, runtime, label).await {
            Err(CallFailure::Message(why)) => {
                Err(format!("A hook refused this call.\n{why}").into())
            }
            other => other.map(|()| entry),
        }
    }

    pub fn has_post_hook(&self) -> bool {
        self.hooks.post.is_some()
    }

    /// Runs `tool_hooks.post`. Returns a warning if the hook fails.
    pub async fn after(
        &self,
        call: &ToolCall,
        result: &ToolResult,
        runtime: &ToolRuntime,
        label: &str,
    ) -> Option<String> {
        match hooks::run(self.hooks.post.as_ref()?, call, Some(result), runtime, label).await {
            Err(CallFailure::Message(why)) => Some(format!(
                "tool_hooks.post failed after {}: {}",
                call.name,
                text::one_line(&why, 300)
            )),
            _ => None,
        }
    }
}

/// Runs the tool. Returns its result, and the files that it wrote.
async fn run(
    entry: &ToolEntry,
    call: &ToolCall,
    runtime: &ToolRuntime,
    label: &str,
) -> (Result<String, CallFailure>, Vec<String>) {
    let within = match entry.repo.as_deref().map(|repo| runtime.within(repo)).transpose() {
        Ok(within) => within,
        Err(why) => return (Err(why.into()), Vec::new()),
    };
    let runtime = within.as_ref().unwrap_or(runtime);
    let (folder, arguments) = match coerce_arguments(&call.arguments, &entry.spec.parameters) {
        Ok(arguments) => (&runtime.folder, arguments),
        Err(why) => return (Err(why.into()), Vec::new()),
    };
    let work = || entry.runner.run(arguments.clone(), runtime, label);
    if entry.spec.is_read_only {
        return (work().await, Vec::new());
    }
    let runner = runtime.runner(Origin::Agent);
    let work = || async {
        let result = runner.guarded(work()).await;
        result.unwrap_or_else(|error| Err(format!("Cannot make the call: {error}.").into()))
    };
    if entry.writes_its_path {
        let result = work().await;
        let path = if result.is_ok() { arguments["path"].as_str() } else { None };
        let written = path.and_then(|path| folder.resolve(path).ok());
        if let Some(path) = &written {
            runtime.keep(path).await;
        }
        (result, written.iter().map(|path| folder.relative_to_workspace(path)).collect())
    } else {
        let before = WriteTracker::start(folder).await;
        folder.remember_masked_files(&arguments).await;
        let mut result = work().await;
        for note in folder.restore_masked_files().await {
            if let Ok(output) | Err(CallFailure::Message(output)) = &mut result {
                output.push_str(&format!("\n[{note}]"));
            }
        }
        (result, before.written_since(folder).await.unwrap_or_default())
    }
}

/// Converts arguments to the types in the tool's schema. Models put numbers in quotes, and a
/// script's YAML reads `content: 3` as a number. A fraction is not converted to text,
/// because `1.10` has already become `1.1`.
fn coerce_arguments(arguments: &Value, parameters: &Value) -> Result<Value, String> {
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

/// Removes the middle of a long output, at line breaks if there are any.
fn cut(output: &str, limit: usize) -> String {
    let marker = "[... the output was too long, and was cut here; ask for less at a time ...]";
    text::head_and_tail_lines(output, limit, marker)
}
