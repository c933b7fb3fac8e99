//! One attempt at a step, turn by turn, as `orchestra show RUN NODE` tells it.

use console::style;

use super::Terminal;
use crate::model::{
    AgentTurn, NodeKind, Output, Role, ToolCall, ToolResult, Usage, distinct, text, value_text,
};
use crate::view::{StepRecord, usage_text};

/// Of a system prompt, an argument or a tool's result, unless `--full` is given.
const LINES_SHOWN: usize = 8;
const LONGEST_LINE: usize = 400;

struct Story<'a> {
    text: String,
    full: bool,
    terminal: &'a Terminal,
}

pub(super) fn story(
    record: &StepRecord,
    outcome: String,
    full: bool,
    terminal: &Terminal,
) -> String {
    let mut facts = vec![outcome];
    facts.extend(record.elapsed().map(text::duration));
    facts.extend((record.turn_count > 1).then(|| text::count(record.turn_count, "turn")));
    facts.extend(spent(&record.usage));
    let name = style(terminal.safe(&record.step.to_string())).bold();
    let mut story = Story { text: format!("{name}: {}", facts.join(", ")), full, terminal };

    for turn in &record.turns {
        story.turn(turn, turn.tool_calls.iter().map(|it| (&it.call, Some(&it.result))));
    }
    if let Some(open) = &record.open_turn {
        let calls = open.turn.requested_calls().iter().enumerate();
        story.turn(&open.turn, calls.map(|(at, call)| (call, open.results.get(&at))));
    }
    record
        .failed_requests
        .iter()
        .for_each(|request| story.section("failed request", &request.reason));
    story.section("question", record.question.as_deref().unwrap_or_default());
    let answer = record
        .outcome
        .as_ref()
        .filter(|_| record.handler == NodeKind::Human)
        .and_then(|it| it.notes.as_deref());
    story.section("answer", answer.unwrap_or_default());
    story.section("warnings", &record.warnings.join("\n"));
    let files = distinct(record.turns.iter().flat_map(|turn| &turn.files_written));
    story.section("files written", &story.shortened(&files.join("\n")));
    match &record.output {
        Some(Output::Command(output)) => {
            story.section(
                &format!("command, which exited with {}", output.exit_code),
                &output.command,
            );
            story.section("output", &output.stdout);
            story.section("error output", &output.stderr);
        }
        Some(Output::Report(report)) => story.section("report", report),
        Some(Output::Reply(_)) | None => {}
    }
    if let Some(outcome) = &record.outcome {
        story.section("label", outcome.preferred_label.as_deref().unwrap_or_default());
        let updates =
            outcome.context_updates.iter().map(|(key, value)| format!("{key} = {value}\n"));
        story.section("context", &updates.collect::<String>());
        story.section(
            "failure",
            &outcome.fault.as_ref().map(ToString::to_string).unwrap_or_default(),
        );
    }
    story.text
}

fn spent(usage: &Usage) -> Option<String> {
    (usage.tokens() > 0).then(|| usage_text(usage))
}

impl Story<'_> {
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
            .map(|it| text::head_and_tail(it, LONGEST_LINE).replace('\n', " "));
        let mut lines: Vec<_> = lines.collect();
        if lines.len() > LINES_SHOWN + 1 {
            let middle = LINES_SHOWN / 2..lines.len() - LINES_SHOWN / 2;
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
            let cost = spent(&turn.token_usage).map(|cost| format!(", {cost}")).unwrap_or_default();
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
        for (at, message) in of_role(Role::User).enumerate() {
            self.section(if at < steered_from { "prompt" } else { "steered" }, message);
        }
        self.heading(&title("reply from"));
        // Orchestra's loop runs the calls of a reply; a CLI agent replies after its own.
        let (before, after) =
            if turn.requested_calls().is_empty() { ("", turn.reply()) } else { (turn.reply(), "") };
        self.lines("", before);
        calls.for_each(|(call, result)| self.call(call, result));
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
