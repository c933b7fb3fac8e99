//! The tools that run in a shell: `shell`, `git-diff`, and those of `orchestra.yaml`.

use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;

use super::tool_runtime::ToolCommand;
use super::{CallFailure, Origin, ToolEntry, ToolRunner, ToolRuntime, arguments, parameters};
use crate::config::CommandTool;
use crate::config::env_file::mask_patch;
use crate::lang::shell::Placeholders;
use crate::lang::values;
use crate::model::{Redactor, ToolSpec, distinct, value_text};

pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// Caps `timeout`, because models often give milliseconds, which as seconds would be days.
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

/// The code of `git-diff`. It changes nothing, not even the index, and runs none of the
/// repository's own programs.
const GIT_DIFF: &str = r#"
g() { git --no-pager --no-optional-locks -c core.fsmonitor=false -c diff.autoRefreshIndex=false -c core.quotePath=false "$@"; }
d() { g diff --no-ext-diff --no-textconv --no-color --src-prefix="a/$repo" --dst-prefix="b/$repo" "$@"; }
changes() {
  git rev-parse --git-dir >/dev/null || exit
  base=$(git rev-parse -q --verify HEAD || git hash-object -t tree /dev/null)
  d --relative "$base" -- . || exit
  new=0
  g ls-files --others --exclude-standard | while IFS= read -r file; do
    if [ $((new += 1)) -le 100 ] && [ -f "$file" ]; then d --no-index -- /dev/null "$file"; else printf 'new: %s\n' "$repo$file"; fi
  done
  exit 0
}
repo=
set -- */.git
if [ ! -e "$1" ] || git rev-parse --git-dir >/dev/null 2>&1; then changes; fi
for repo; do repo=${repo%.git}; (cd "./$repo" && changes) || exit; done
"#;

async fn run(
    runtime: &ToolRuntime,
    label: &str,
    code: &str,
    timeout: Duration,
) -> Result<String, CallFailure> {
    runtime
        .run(ToolCommand {
            label,
            code,
            origin: Origin::Agent,
            variables: Vec::new(),
            stdin: None,
            timeout,
        })
        .await
}

pub(super) fn shell() -> ToolEntry {
    let description = "Run a bash command in the working folder, and get its output and any exit \
        code other than 0. Each call is a new shell, with no terminal and empty input. Start a \
        server in the background, with its output sent to a file.";
    let properties = [
        ("command", "string", "The command"),
        ("timeout", "number", "Seconds until it is stopped: 600 by default, and 3600 at most"),
    ];
    ToolEntry::new(ToolSpec::new("shell", description, parameters(&properties, 1)), Shell)
}

struct Shell;

#[async_trait]
impl ToolRunner for Shell {
    async fn run(
        &self,
        input: Value,
        runtime: &ToolRuntime,
        label: &str,
    ) -> Result<String, CallFailure> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Arguments {
            command: String,
            timeout: Option<Value>,
        }
        let Arguments { command, timeout } = arguments(input)?;
        if command.trim().is_empty() {
            return Err("The command is empty.".into());
        }
        let timeout = timeout.map(|it| values::duration(&value_text(&it))).transpose();
        let timeout = timeout.map_err(|_| "`timeout` must be a number of seconds above 0.")?;
        run(runtime, label, &command, timeout.unwrap_or(DEFAULT_TIMEOUT).min(MAX_TIMEOUT)).await
    }
}

pub(super) fn git_diff() -> ToolEntry {
    let description = "Show all that has changed in the working folder since the last commit, \
        staged or not, with new files.";
    ToolEntry::new(ToolSpec::new("git-diff", description, parameters(&[], 0)).read_only(), GitDiff)
}

struct GitDiff;

#[async_trait]
impl ToolRunner for GitDiff {
    async fn run(
        &self,
        input: Value,
        runtime: &ToolRuntime,
        label: &str,
    ) -> Result<String, CallFailure> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Arguments {}
        let Arguments {} = arguments(input)?;
        let diff = run(runtime, label, GIT_DIFF, DEFAULT_TIMEOUT).await?;
        Ok(if diff.is_empty() { "Nothing has changed.".to_owned() } else { mask_patch(&diff) })
    }
}

pub(super) fn configured(tool: &CommandTool) -> ToolEntry {
    let command = Placeholders::of(&tool.command);
    let names = distinct(&command.names);
    let properties: Vec<_> =
        names.iter().map(|name| (&**name, "string", "One piece of text")).collect();
    let shown = Redactor::new([]).text(&tool.command);
    let description = tool.description.clone().unwrap_or_else(|| format!("Run `{shown}`."));
    let spec = ToolSpec::new(&tool.name, description, parameters(&properties, properties.len()));
    let timeout = tool.timeout.map_or(DEFAULT_TIMEOUT, Duration::from);
    ToolEntry::new(
        ToolSpec { is_read_only: tool.read_only, ..spec },
        ConfiguredTool { command, timeout },
    )
}

struct ConfiguredTool {
    command: Placeholders,
    timeout: Duration,
}

#[async_trait]
impl ToolRunner for ConfiguredTool {
    async fn run(
        &self,
        input: Value,
        runtime: &ToolRuntime,
        label: &str,
    ) -> Result<String, CallFailure> {
        let names = &self.command.names;
        let mut keys = input.as_object().into_iter().flat_map(|fields| fields.keys());
        if let Some(unknown) = keys.find(|key| !names.contains(key)) {
            return Err(format!("Bad arguments: unknown field `{unknown}`.").into());
        }
        let values = names.iter().map(|name| {
            let value = input.get(name).filter(|value| !value.is_null());
            value.map(value_text).ok_or_else(|| format!("Bad arguments: missing field `{name}`."))
        });
        let values = values.collect::<Result<Vec<_>, _>>()?;
        let script = self.command.script(&values.iter().map(|it| &**it).collect::<Vec<_>>())?;
        run(runtime, label, &(script.definitions + &script.body), self.timeout).await
    }
}
