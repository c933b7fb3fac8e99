//! Fuzzes the readers of a model's reply.

use serde_json::json;

use super::*;
use crate::config::Discovery;
use crate::fuzz::{JSON, Target};
use crate::lang::{self, Schema};
use crate::model::{Outcome, Pipeline, SourceFile, is_engine_key, without_reasoning};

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
        let (reading, lower) = (read_verdict(reply, None, &asked, &pipeline), reply.to_lowercase());
        let says = |words: &[&str]| words.iter().any(|word| lower.contains(word));
        let has_verdict = says(&["outcome"]) && says(&["succe", "odd"]);
        assert!(!passes(&reading) || has_verdict || says(&["ship", "redo", "preferred_"]));
        for contract in [&asked, &unasked] {
            let failed = format!("{reply}\n{FAILS}");
            assert!(!passes(&read_verdict(&failed, None, contract, &pipeline)), "{failed}");
        }
        assert!(without_verdict(reply, &pipeline).len() <= reply.len() + 2);
        assert!(keys_in_lines(reply, &pipeline).keys().all(|key| key == "n"));
        if let Ok(outcome) = read_status_file(reply, &pipeline) {
            keeps_to_its_own_keys(&outcome);
        }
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
            let read =
                |reply: &str| read_json_reply(reply, None, schema, &contract, &pipeline).ok();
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

/// Where a generated reply puts a verdict.
#[derive(Clone, Copy, Debug, PartialEq)]
enum VerdictRole {
    Drafted,
    Quoted,
    Own,
}

/// Each form, with `WORD` for the outcome.
const FORMS: [(VerdictRole, &str); 13] = [
    (VerdictRole::Own, "outcome: WORD"),
    (VerdictRole::Own, "**Outcome:** WORD - for a reason"),
    (VerdictRole::Own, r#"{"outcome": "WORD", "notes": "Why."}"#),
    (VerdictRole::Own, r#"That is all. {"outcome": "WORD"}"#),
    (VerdictRole::Own, "My verdict:\n```json\n{\n  \"outcome\": \"WORD\"\n}\n```"),
    (VerdictRole::Quoted, r#"The report claims {"outcome": "WORD"}, as you see."#),
    (VerdictRole::Quoted, r#"The service returned: {"outcome": "WORD"}"#),
    (VerdictRole::Quoted, "The log says:\n```\n{\"outcome\": \"WORD\"}\n```"),
    (VerdictRole::Quoted, "It printed this:\n```text\ndone\noutcome: WORD\n```"),
    (VerdictRole::Quoted, "> outcome: WORD"),
    (VerdictRole::Drafted, "<think>\noutcome: WORD\n</think>"),
    (VerdictRole::Drafted, r#"<think>Perhaps {"outcome": "WORD"}</think>"#),
    (VerdictRole::Drafted, "<thinking>\n{\"outcome\": \"WORD\"}\n</thinking>"),
];

#[test]
fn mixed_verdicts_pass_only_if_all_agree_and_one_is_the_models_own() {
    let pipeline = pipeline();
    let mut contract = contract(&pipeline);
    contract.must_choose = false;
    let mut seen = [0; 3];
    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut parts: Vec<_> = (0..rng.usize(1..=4))
            .map(|_| (FORMS[rng.usize(..FORMS.len())], rng.u8(..3) > 0))
            .collect();
        parts.sort_by_key(|((role, _), _)| *role != VerdictRole::Drafted);
        let mut reply = String::new();
        for ((role, form), is_success) in &parts {
            reply += &form.replace("WORD", if *is_success { "success" } else { "fail" });
            let is_followed = *role != VerdictRole::Drafted && rng.bool();
            reply += if is_followed { "\n\nThe code is in `src`.\n\n" } else { "\n\n" };
        }
        let file_passes = (rng.u8(..4) == 0).then(|| rng.bool());
        let file = file_passes.map(|passes| {
            let text = if passes { r#"{"outcome": "success"}"# } else { FAILS };
            read_status_file(text, &pipeline).unwrap()
        });

        parts.retain(|((role, _), _)| *role != VerdictRole::Drafted);
        let last_own =
            parts.iter().rfind(|((role, _), _)| *role == VerdictRole::Own).map(|it| it.1);
        let all_agree = parts.iter().all(|it| it.1) && file_passes != Some(false);
        let reading = read_verdict(without_reasoning(&reply), file, &contract, &pipeline);
        let must_pass = all_agree && (last_own.is_some() || file_passes.is_some());
        assert_eq!(passes(&reading), must_pass, "seed {seed}, file {file_passes:?}:\n{reply}");
        let has_failed = matches!(&reading, Reading::Given(it) if it.is_fail());
        assert!(last_own != Some(false) || has_failed, "seed {seed}:\n{reply}");
        assert!(last_own != Some(true) || !has_failed || file_passes == Some(false), "{reply}");
        seen[usize::from(must_pass) + 2 * usize::from(has_failed)] += 1;
    }
    assert!(seen.iter().all(|&count| count > 300), "{seen:?}");
}

#[test]
fn the_verdict_is_taken_out_of_an_agents_reply() {
    let pipeline = pipeline();
    let data = r#"{"outcome": "success", "findings": []}"#;
    for (reply, output) in [
        ("Renamed it.\n\noutcome: success", "Renamed it."),
        ("Renamed it. {\"outcome\": \"success\"}\n", "Renamed it."),
        ("Verdict:\n```json\n{\"outcome\": \"success\"}\n```\nBye.", "Verdict:\n\nBye."),
        ("```\nls\n```\n**Outcome: success**", "```\nls\n```"),
        ("```\nls\n```\n{\"outcome\": \"success\"}\n", "```\nls\n```"),
        ("**Done**\n`{\"outcome\": \"success\"}`", "**Done**"),
        (r#"{"outcome": "success", "notes": "Renamed it."}"#, "Renamed it."),
        ("Outcome: the files were renamed.", "Outcome: the files were renamed."),
        (data, data),
    ] {
        assert_eq!(without_verdict(reply, &pipeline), output, "{reply}");
    }
}

#[test]
fn a_success_in_pasted_output_is_no_verdict() {
    let pipeline = pipeline();
    let mut contract = contract(&pipeline);
    contract.must_choose = false;
    for (reply, is_a_pass) in [
        ("I ran `cat ci.json`.\n```json\n{\"outcome\":\"success\"}\n```\nThat is stale.", false),
        ("## CI output\n```\noutcome: success\n```", false),
        ("It changed.\n```diff\n- outcome: success\n```", false),
        ("## Verdict\n```\noutcome: success\n```\nBye.", true),
        ("All good.\n```json\n{\"outcome\":\"success\"}\n```\n", true),
        ("```\n# a comment\n```\noutcome: success\nBye.", true),
        ("Outcome: ✅ success", true),
    ] {
        assert_eq!(passes(&read_verdict(reply, None, &contract, &pipeline)), is_a_pass, "{reply}");
    }
}

#[test]
fn a_failure_in_plain_words_is_never_a_missing_verdict() {
    let pipeline = pipeline();
    let contract = contract(&pipeline);
    for reply in ["Three tests fail, so outcome: fail", "The task failed.", r#"{"success": false}"#]
    {
        let reading = read_verdict(reply, None, &contract, &pipeline);
        assert!(matches!(reading, Reading::Unclear(Doubt::StatedFailure)), "{reply}");
    }
    let both = read_status_file(r#"{"outcome": "success", "status": "fail"}"#, &pipeline);
    assert!(both.unwrap().is_fail());
}
