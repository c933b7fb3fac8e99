//! The transcript of one attempt at a step, which `orchestra show RUN NODE` prints.

use console::style;

use super::Terminal;
use crate::model::{
    AgentTurn, NodeType, Output, Role, ToolCall, ToolResult, Usage, distinct, text, value_text,
};
use crate::report::{StepRecord, usage_text};

/// How much of a system prompt, an argument or a tool's result is shown without `--full`.
const MAX_LINES: usize = 8;
const MAX_LINE_BYTES: usize = 400;

struct Transcript<'a> {
    text: String,
    full: bool,
    terminal: &'a Terminal,
}

pub(super) fn render(
    record: &StepRecord,
    outcome: String,
    full: bool,
    terminal: &Terminal,
) -> String {
    let mut facts = vec![outcome];
    facts.extend(record.elapsed().map(text::duration));
    facts.extend((record.turn_count > 1).then(|| text::count(record.turn_count, "turn")));
    facts.extend(usage_if_any(&record.usage));
    let name = style(terminal.safe(&record.step.to_string())).bold();
    let mut transcript =
        Transcript { text: format!("{name}: {}", facts.join(", ")), full, terminal };

    for turn in &record.turns {
        transcript.turn(turn, turn.tool_calls.iter().map(|it| (&it.call, Some(&it.result))));
    }
    if let Some(open) = &record.open_turn {
        let calls = open.turn.requested_calls().iter().enumerate();
        transcript.turn(&open.turn, calls.map(|(index, call)| (call, open.results.get(&index))));
    }
    for request in &record.failed_requests {
        transcript.section("failed request", &request.reason);
    }
    transcript.section("question", record.question.as_deref().unwrap_or_default());
    if record.handler == NodeType::Human
        && let Some(outcome) = &record.outcome
    {
        transcript.section("answer", outcome.notes.as_deref().unwrap_or_default());
    }
    transcript.section("warnings", &record.warnings.join("\n"));
    let files = distinct(record.turns.iter().flat_map(|turn| &turn.files_written));
    transcript.section("files written", &transcript.shortened(&files.join("\n")));
    match &record.output {
        Some(Output::Command(output)) => {
            transcript.section(
                &format!("command, which exited with {}", output.exit_code),
                &output.command,
            );
            transcript.section("output", &output.stdout);
            transcript.section("error output", &output.stderr);
        }
        Some(Output::Report(report)) => transcript.section("report", report),
        Some(Output::Reply(_)) | None => {}
    }
    if let Some(outcome) = &record.outcome {
        transcript.section("label", outcome.preferred_label.as_deref().unwrap_or_default());
        let updates =
            outcome.context_updates.iter().map(|(key, value)| format!("{key} = {value}\n"));
        transcript.section("context", &updates.collect::<String>());
        transcript.section(
            "failure",
            &outcome.fault.as_ref().map(ToString::to_string).unwrap_or_default(),
        );
    }
    transcript.text
}

fn usage_if_any(usage: &Usage) -> Option<String> {
    (usage.tokens() > 0).then(|| usage_text(usage))
}

impl Transcript<'_> {
    fn heading(&mut self, title: &str) {
        self.text += &format!("\n{}", style(self.terminal.safe(&format!("── {title}"))).dim());
    }

    fn lines(&mut self, indent: &str, body: &str) {
        for line in self.terminal.safe(body.trim_end()).lines() {
            self.text.extend(["\n", format!("{indent}{line}").trim_end()]);
        }
    }

    fn section(&mut self, title: &str, body: &str) {
        if !body.trim().is_empty() {
            self.heading(title);
            self.lines("", body);
        }
    }

    fn shortened(&self, body: &str) -> String {
        if self.full {
            return body.to_owned();
        }
        let lines = body
            .trim_end()
            .lines()
            .map(|it| text::head_and_tail(it, MAX_LINE_BYTES).replace('\n', " "));
        let mut lines: Vec<_> = lines.collect();
        if lines.len() > MAX_LINES + 1 {
            let middle = MAX_LINES / 2..lines.len() - MAX_LINES / 2;
            let mark = format!("[... {} more lines; --full shows them ...]", middle.len());
            lines.splice(middle, [mark]);
        }
        lines.join("\n")
    }

    fn turn<'a>(
        &mut self,
        turn: &AgentTurn,
        calls: impl Iterator<Item = (&'a ToolCall, Option<&'a ToolResult>)>,
    ) {
        let state = &turn.agent_state;
        let title = |what: &str| {
            let cost =
                usage_if_any(&turn.token_usage).map(|cost| format!(", {cost}")).unwrap_or_default();
            format!("turn {}: {what} {}{cost}", turn.turn_number, turn.model)
        };
        let of_role =
            |role| turn.messages.iter().filter(move |it| it.role == role).map(|it| &it.content);
        if state.compacted {
            let summary = of_role(Role::User).next_back().map_or("", String::as_str);
            return self.section(&title("context compacted by"), &self.shortened(summary));
        }
        let system: Vec<_> = of_role(Role::System).map(|part| part.trim_end()).collect();
        self.section("system prompt", &self.shortened(&system.join("\n\n")));
        let steered_from = of_role(Role::User).count().saturating_sub(state.steered.len());
        for (index, message) in of_role(Role::User).enumerate() {
            self.section(if index < steered_from { "prompt" } else { "steered" }, message);
        }
        self.heading(&title("reply from"));
        // Show the reply and the tool calls in the order that they happened. Orchestra's own agent
        // runs the calls that a reply requests; a CLI agent replies after it has made its calls.
        let (before, after) =
            if turn.requested_calls().is_empty() { ("", turn.reply()) } else { (turn.reply(), "") };
        self.lines("", before);
        for (call, result) in calls {
            self.call(call, result);
        }
        self.lines("", after);
    }

    fn call(&mut self, call: &ToolCall, result: Option<&ToolResult>) {
        let fields = call.arguments.as_object().into_iter().flatten();
        let (short, long): (Vec<_>, Vec<_>) = fields.partition(|(_, value)| {
            value.to_string().len() <= 80 && !value_text(value).contains('\n')
        });
        let mut words: Vec<_> =
            short.iter().map(|(name, value)| format!(" {name}={value}")).collect();
        words.extend(call.arguments.as_str().map(|raw| format!(" {}", text::one_line(raw, 200))));
        let name = style(self.terminal.safe(&text::one_line(&call.name, 80))).cyan();
        self.text += &format!("\n→ {name}{}", self.terminal.safe(&words.concat()));
        for (name, value) in long {
            self.lines("  ", &format!("{name}:"));
            self.lines("  │ ", &self.shortened(&value_text(value)));
        }
        let Some(result) = result else { return self.lines("  ", "(no result yet)") };
        let output = self.shortened(&result.output);
        let (first, rest) = output.split_once('\n').unwrap_or((&output, ""));
        let mark = if result.is_error { style("✗").red() } else { style("←").green() };
        self.text += &format!("\n  {mark} {}", self.terminal.safe(first));
        self.lines("    ", rest);
        if !result.files_written.is_empty() {
            self.lines("  ✎ ", &self.shortened(&result.files_written.join(", ")));
        }
    }
}
