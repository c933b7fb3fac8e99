//! Orchestra's command line with one of each extension. `docs/library.md` explains them.

use std::process::ExitCode;

use orchestra::serde_json::{Value, json};
use orchestra::{
    Answer, CallbackInterviewer, CodergenBackend, Context, Error, Graph, Handler, Node, OnTurn,
    Orchestra, Outcome, Problem, Prompt, Question, QuestionKind, Reply, Tool, ToolContext,
    ToolError, ToolSpec, Turn, async_trait,
};

/// Handles `type=shout`: outputs the node's `text` in capitals.
struct Shout;

#[async_trait]
impl Handler for Shout {
    async fn run(&self, node: &Node<'_>, context: &Context<'_>) -> Result<Outcome, Error> {
        let text = context.render(node.attribute("text").ok_or("`text` is missing")?)?;
        if text.is_empty() {
            return Ok(Outcome::fail("there is nothing to shout"));
        }
        Ok(Outcome::success().set("letters", text.chars().count()).with_output(text.to_uppercase()))
    }
}

/// Handles `backend=mirror`: a "model" that says the last line of its prompt backwards.
struct Mirror;

#[async_trait]
impl CodergenBackend for Mirror {
    async fn run(
        &self,
        _: &Node<'_>,
        prompt: &Prompt,
        _: &Context<'_>,
        on_turn: &mut OnTurn<'_, '_>,
    ) -> Result<Reply, Error> {
        let line = prompt.message.lines().last().unwrap_or_default();
        on_turn.record(Turn::new("mirror-1", "Reflecting.").with_usage(10, 5, Some(0.01)));
        Ok(Reply::Text(line.chars().rev().collect()))
    }
}

/// A tool for the agents that have `tools="count-words"`.
struct CountWords;

#[async_trait]
impl Tool for CountWords {
    fn spec(&self) -> ToolSpec {
        let parameters = json!({
            "type": "object",
            "properties": {"path": {"type": "string"}},
            "required": ["path"],
        });
        ToolSpec::new("count-words", "Count the words in a file.", parameters).read_only()
    }

    async fn call(&self, arguments: Value, context: &ToolContext) -> Result<String, ToolError> {
        let path = arguments["path"].as_str().ok_or("`path` is missing")?;
        let text = std::fs::read_to_string(context.resolve(path)?)?;
        Ok(text.split_whitespace().count().to_string())
    }
}

/// A `shout` with no `text` shouts its own id.
fn default_text(graph: &mut Graph) {
    for id in graph.node_ids() {
        let has = |name| graph.node_attribute(&id, name);
        if has("type") == Some("shout") && has("text").is_none() {
            graph.set_node_attribute(&id, "text", &id);
        }
    }
}

fn no_placeholders(graph: &Graph) -> Vec<Problem> {
    let unfinished = |id: &String| graph.node_attribute(id, "prompt") == Some("TODO");
    let problem = |id| Problem::error("this prompt is a placeholder").at(id).fix("write it");
    graph.node_ids().into_iter().filter(unfinished).map(problem).collect()
}

/// Approves the fix of a typo, and leaves every other question to a person.
fn approve_typos(question: &Question) -> Option<Answer> {
    (question.kind == QuestionKind::YesNo && question.text.contains("typo"))
        .then(|| Answer::new("yes"))
}

fn main() -> ExitCode {
    Orchestra::new()
        .handler("shout", Shout)
        .backend("mirror", Mirror)
        .tool(CountWords)
        .transform(default_text)
        .lint("no_placeholders", no_placeholders)
        .interviewer(CallbackInterviewer::new(approve_typos))
        .on_event(|event| {
            if let ("step_ended", Some(node)) = (event.kind(), event.node()) {
                eprintln!("heard: {node} has ended");
            }
        })
        .main()
}
