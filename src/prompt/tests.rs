//! Fuzzes the readers of a model's reply.

use serde_json::json;

use super::*;
use crate::config::Discovery;
use crate::fuzz::{JSON, Target};
use crate::lang::{self, Schema};
use crate::model::{Outcome, Pipeline, SourceFile, is_engine_key};

const TOKENS: &str = "outcome¦\"outcome\"¦\"outcome\":¦Outcome: ¦success¦\"success\"¦\"fail\"¦retry¦odd¦\
    preferred_label¦\"preferred_label\"¦Ship¦\"Redo\"¦\"context_updates\"¦\"suggested_next_ids\"¦\"notes\"¦\"score\"¦\
    ```¦```json\n¦**¦- ¦ - ¦=¦{\"¦{\"a\":¦\"last_response\"¦\"tool.output\"";

const REPLIES: [&str; 7] = [
    r#"Done. {"outcome": "success", "preferred_label": "Ship", "context_updates": {"n": 1}}"#,
    "Like so:\n```json\n{\"outcome\": \"success\"}\n```\nBut:\n{\"outcome\": \"fail\", \"notes\": \"é\"}",
    "It is odd.\n\n1. **Outcome:** odd - no reason\n- preferred_label: `Redo`\nn=2",
    "fn main() { let a = [1, 2]; }\n\nShip",
    "I could not say {yet}, and [1] is no answer.",
    "Rated:\n```\n{\"score\": 7, \"tags\": [\"a\"], \"inner\": {\"outcome\": \"success\"}}\n```",
    r#"{"status": "success", "score": 1, "suggested_next_ids": ["exit"], "n": 3}"#,
];
const FAILS: &str = r#"{"outcome": "fail"}"#;

fn pipeline() -> Pipeline {
    let text = r#"digraph { a [prompt=Go]; start -> a
        a -> exit [label=Ship]; a -> a [label=Redo]; a -> a [condition="outcome=odd && n=2"] }"#;
    let source = SourceFile { name: "p.dot".into(), text: text.into() };
    lang::compile(&source, &mut Discovery::of_built_in_files(Default::default())).pipeline.unwrap()
}

fn contract(pipeline: &Pipeline) -> Contract {
    Contract::of(pipeline, pipeline.nodes.iter().find(|node| node.id.as_str() == "a").unwrap())
}

fn passes(reading: &Reading) -> bool {
    matches!(reading, Reading::Given(it) | Reading::Undecided(it) if it.status.passes())
}

fn keeps_to_its_own_keys(outcome: &Outcome) {
    assert!(outcome.context_updates.keys().all(|key| !is_engine_key(key)), "{outcome:?}");
}

#[test]
fn fuzz_verdict() {
    let pipeline = pipeline();
    let (asked, unasked) = (contract(&pipeline), Contract::default());
    Target { seeds: &REPLIES, tokens: &[TOKENS, JSON], rounds: 3000 }.run_on_text(|reply| {
        let (reading, lower) = (read_verdict(reply, &asked, &pipeline), reply.to_lowercase());
        let says = |words: &[&str]| words.iter().any(|word| lower.contains(word));
        let has_verdict = says(&["outcome"]) && says(&["succe", "odd"]);
        assert!(!passes(&reading) || has_verdict || says(&["ship", "redo", "preferred_"]));
        for contract in [&asked, &unasked] {
            assert!(!passes(&read_verdict(&format!("{reply}\n{FAILS}"), contract, &pipeline)));
        }
        assert!(keys_in_lines(reply, &pipeline).keys().all(|key| key == "n"));
        read_status_file(reply, &pipeline).iter().for_each(keeps_to_its_own_keys);
        let Reading::Given(outcome) = reading else { return false };
        keeps_to_its_own_keys(&outcome);
        true
    });
}

#[test]
fn fuzz_structured_output() {
    let pipeline = pipeline();
    let contract = contract(&pipeline);
    let schemas = [
        json!({"type": "object", "required": ["score"], "properties": {"score": {"type": "integer"}}}),
        json!({"type": "array", "items": {"type": "number"}}),
    ];
    let schemas = schemas.each_ref().map(|json| Schema::new(json).unwrap());
    Target { seeds: &REPLIES, tokens: &[TOKENS, JSON], rounds: 2000 }.run_on_text(|reply| {
        let taken = schemas.iter().filter(|schema| {
            let read = |reply: &str| read_structured(reply, schema, &contract, &pipeline).ok();
            assert!(
                read(&format!("{reply}\n{FAILS}")).is_none_or(|it| !it.outcome.status.passes())
            );
            let Some(Structured { data, outcome }) = read(reply) else { return false };
            assert!(data.map_or(!outcome.status.passes(), |it| schema.mistakes(&it).is_empty()));
            keeps_to_its_own_keys(&outcome);
            true
        });
        taken.count() > 0
    });
}
