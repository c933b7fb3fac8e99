//! Checks answers against the questions that they are for, before anything is written.

use crate::config::BadInput;
use crate::lang::gate;
use crate::machine::State;
use crate::model::{AddressedAnswer, Answer, Node, NodeType, Pipeline, text};

/// Checks that each `--answer` names a gate, and is an answer that the gate accepts.
pub(super) fn check_given(
    pipeline: &Pipeline,
    answers: &[(String, Answer)],
) -> Result<(), BadInput> {
    let asks = |node: &&Node| node.node_type() == NodeType::Human || node.is_chat();
    for (name, answer) in answers {
        let questions =
            pipeline.named(name).into_iter().filter(asks).map(|it| gate::question(it, |_| true));
        match questions.map(|question| question.read(answer).map(drop)).reduce(Result::or) {
            Some(Ok(())) => {}
            Some(Err(why)) => return Err(BadInput::bare(format!("--answer {name}: {why}"))),
            None => {
                let gates =
                    pipeline.all_nodes().map(|it| it.1).filter(asks).map(|node| node.id.as_str());
                let (message, fix) = (
                    format!("--answer: the pipeline has no gate `{name}`"),
                    text::did_you_mean(name, gates),
                );
                return Err(BadInput::Plain { message, fix });
            }
        }
    }
    Ok(())
}

/// Finds the open question that `answer` is for. `id` is needed only if several are open.
pub(crate) fn find_question(
    state: &State,
    id: Option<&str>,
    answer: Answer,
) -> Result<AddressedAnswer, BadInput> {
    let named =
        state.questions().filter(|(_, it)| id.is_none_or(|id| it.id == id || it.node == id));
    let ids =
        state.questions().map(|(_, question)| question.id.as_str()).collect::<Vec<_>>().join(", ");
    match named.collect::<Vec<_>>()[..] {
        [(step, question)] => {
            question.read(&answer).map_err(BadInput::bare)?;
            Ok(AddressedAnswer {
                step: step.clone(),
                round: state.round_of(step).unwrap_or_default(),
                answer,
            })
        }
        [] if ids.is_empty() => Err(BadInput::bare("the run is not waiting for an answer")),
        [] => Err(BadInput::new(
            format!("there is no open question `{}`", id.unwrap_or_default()),
            format!("they are: {ids}"),
        )),
        _ => Err(BadInput::new(
            "several questions are open",
            format!("add --question with one of: {ids}"),
        )),
    }
}

/// The error for an answer to a question that has closed.
pub(crate) fn already_answered() -> BadInput {
    BadInput::new("that question has been answered already", "read the run's questions again")
}
