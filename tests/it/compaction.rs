//! A conversation is compacted before it overflows, or when the provider says that it has.

use rustix::process::Signal;
use serde_json::json;

use crate::support::calls::SIGNATURE;
use crate::support::provider::{APIS, Answer, Api, Provider, Request};
use crate::support::{Project, wait_until};

fn asks_for_a_summary(request: &Request) -> bool {
    request.holds("<conversation>")
}

/// Each reply reports 1,000 tokens, and each result is about 700 more, in a window of 2,400.
fn cramped(provider: &Provider, api: Api) -> Project {
    let mut config = provider.config(api);
    config["providers"]["test"]["settings"]["context_window"] = 2400.into();
    Project::agent("prompt=THE_TASK").configured(config)
}

#[test]
fn a_summary_replaces_the_conversation_before_it_overflows_and_outlasts_a_kill() {
    for api in APIS {
        let provider = Provider::answering([
            api.runs("echo EARLY"),
            api.runs("seq 1000; echo LATEST"),
            api.says("THE_SUMMARY"),
            Answer::nothing().then_silence(),
            api.runs("echo after"),
            api.says("Done."),
        ]);
        let project = cramped(&provider, api);
        let running = project.spawn("run p.dot");
        wait_until("the request after the summary", || provider.requests().len() == 4);
        running.end_with(Signal::KILL);
        assert_eq!(project.resume().succeeds().json["usage"]["input_tokens"], 5000);

        let requests = provider.paired_requests();
        assert!(
            asks_for_a_summary(&requests[2])
                && requests[2].holds("EARLY")
                && requests[2].tools().is_empty()
        );
        let next = &requests[4];
        assert_eq!(next.body, requests[3].body);
        assert!(
            ["You are a software", "THE_TASK", "THE_SUMMARY", "LATEST"]
                .iter()
                .all(|it| next.holds(it))
        );
        assert!(!next.holds("EARLY") && !next.holds(SIGNATURE));
        assert_eq!(
            (requests[5].results(), requests[5].count(SIGNATURE)),
            (vec!["after".to_owned()], 1)
        );
        project.orchestra("show last a").prints("turn 3: context compacted by mid");
    }
}

#[test]
fn a_provider_with_a_smaller_window_than_was_thought_is_never_overrun_for_long() {
    for api in APIS {
        let mut turns = 0;
        let provider = Provider::responding(move |_, request| {
            if request.body.to_string().len() > 30_000 {
                return Answer::error(400, "invalid_request_error", "prompt is too long");
            } else if asks_for_a_summary(request) {
                return api.says("");
            }
            turns += 1;
            if turns > 12 {
                api.says("Done.")
            } else {
                api.runs(&format!("echo {turns} >> log; seq 1200"))
            }
        });
        let project = Project::agent("prompt=THE_TASK").configured(provider.config(api));
        project.run().succeeds().says("context compacted").says("wrote no summary");
        assert_eq!(project.read("log").lines().count(), 12);
        assert!(provider.paired_requests().iter().all(|it| it.holds("THE_TASK")));
    }
}

#[test]
fn a_reply_that_a_full_context_cut_off_is_asked_for_again_after_a_summary() {
    let (api, mut cut) = (Api::Anthropic, Api::Anthropic.events("HALF", false));
    cut[5]["delta"]["stop_reason"] = "model_context_window_exceeded".into();
    let provider = Provider::answering([
        api.runs("true"),
        Answer::stream(cut),
        api.says("Notes."),
        api.says("Done."),
    ]);
    Project::agent("")
        .configured(provider.config(api))
        .run()
        .succeeds()
        .holds("last_response", "Done.");
    assert!(
        asks_for_a_summary(&provider.paired_requests()[2]) && !provider.requests()[3].holds("HALF")
    );
}

#[test]
fn what_cannot_be_made_to_fit_is_an_error_and_not_a_loop() {
    let (api, full) = (Api::Chat, Answer::error(400, "context_length_exceeded", "too long"));
    for (answers, requests) in [(vec![full.clone()], 1), (vec![api.runs("true"), full], 4)] {
        let provider = Provider::answering(answers);
        let ran = Project::agent("").configured(provider.config(api)).run();
        ran.fails_at("a", "context_limit").holds("failure_class", json!("budget_exhausted"));
        assert_eq!(provider.requests().len(), requests);
    }
}

#[test]
fn a_thread_is_compacted_on_the_direct_backend_too() {
    let api = Api::Chat;
    let provider =
        Provider::answering([api.says("One."), api.says("THE_SUMMARY"), api.says("Two.")]);
    let long = "word ".repeat(500);
    let dot = format!("digraph {{ node [shape=tab, fidelity=full]; a [prompt=FIRST]; b [prompt=\"{long}\", system_prompt=RULES]
        start [shape=Mdiamond]; exit [shape=Msquare]; start -> a -> b -> exit }}");
    cramped(&provider, api).file("p.dot", dot).run().succeeds().holds("last_response", "Two.");
    let last = &provider.requests()[2];
    assert!(
        last.holds("THE_SUMMARY")
            && last.holds(&long)
            && last.holds("RULES")
            && !last.holds("FIRST")
    );
}

#[test]
fn the_task_is_never_cut() {
    let (api, task) =
        (Api::Chat, (0..500).map(|n| format!("Requirement {n}. ")).collect::<String>());
    let provider =
        Provider::answering([api.runs("seq 1000"), api.says("Notes."), api.says("Done.")]);
    let project = cramped(&provider, api);
    project.write("p.dot", project.read("p.dot").replace("THE_TASK", &format!("\"{task}\"")));
    project.run().succeeds().says("context compacted");
    assert!(provider.requests()[2].holds(&task));
}
