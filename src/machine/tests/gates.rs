//! Human gates: questions, answers and timeouts.

use std::sync::Arc;
use std::time::Duration;

use super::TestRun;
use crate::model::{Answer, Choice, Event, Outcome, Question, QuestionKind, Settings, Timestamp};

const GATE: &str = r#"gate [shape=hexagon]; redo [prompt=Go]; start -> gate; redo -> gate
    gate -> exit [label="[S] Ship"]; gate -> redo [label="[R] Redo"]"#;

/// Records the question that the gate's handler would.
fn ask(run: &mut TestRun, deadline: Option<Timestamp>) -> Vec<String> {
    let choice = |edge, key: &str, label: &str| Choice {
        key: key.to_owned(),
        label: label.to_owned(),
        target: None,
        edge: Some(edge),
        aliases: Vec::new(),
    };
    let question = Question {
        id: "gate".to_owned(),
        node: "gate".to_owned(),
        text: "Ship it?".to_owned(),
        shown: String::new(),
        kind: QuestionKind::Choice,
        choices: vec![choice(0, "S", "Ship"), choice(1, "R", "Redo")],
        text_edge: None,
        deadline,
    };
    let step = run.step("gate").id;
    run.record(Event::Asked { step, question: Arc::new(question) })
}

fn choose(edge: usize) -> Outcome {
    Outcome { chosen_edge: Some(edge), ..Outcome::success() }
}

#[test]
fn a_gate_waits_for_one_answer_and_takes_the_chosen_edge() {
    let mut run = TestRun::started(GATE);
    let step = run.step("gate").id;
    assert_eq!(ask(&mut run, None), ["question from gate"]);
    assert!(run.pending().is_empty());

    let answered = Event::Answered { step, answer: Some(Answer::new("R")), given: None };
    assert_eq!(run.record(answered.clone()), ["answer R"]);
    assert!(run.record(answered).is_empty());
    assert_eq!(run.step("gate").answers.len(), 1);
    assert_eq!(
        run.end("gate", choose(1)),
        ["end gate: success", "route gate -> redo (answer)", "start redo"]
    );
}

#[test]
fn a_question_times_out_at_its_deadline() {
    let mut run = TestRun::started(GATE);
    let deadline = run.now.plus(Duration::from_secs(60));
    ask(&mut run, Some(deadline));
    assert_eq!(run.machine.next_deadline(&run.state, run.now), Some(deadline));
    assert!(run.wait(Duration::from_secs(59)).is_empty());
    assert_eq!(run.wait(Duration::from_secs(1)), ["question timed out"]);
    assert_eq!(run.pending_names(), ["gate"]);
}

#[test]
fn auto_approve_takes_the_first_choice() {
    let settings = Settings { auto_approve: true, ..Settings::default() };
    let mut run = TestRun::started_with(GATE, settings);
    assert_eq!(ask(&mut run, None), ["question from gate", "answer Ship"]);
}

#[test]
fn an_answer_given_in_advance_is_used_once() {
    let answers = vec![("gate".to_owned(), Answer::new("R"))];
    let mut run = TestRun::started_with(GATE, Settings { answers, ..Settings::default() });
    assert_eq!(ask(&mut run, None), ["question from gate", "answer R"]);
    run.end("gate", choose(1));
    run.succeed("redo");
    assert_eq!(ask(&mut run, None), ["question from gate (visit 2)"]);
}
