//! A provider that fails often. `provider_faults.rs` has each of its faults alone.

use std::sync::mpsc;

use super::{counting_to, numbers_below};
use crate::support::Project;
use crate::support::provider::{APIS, Answer, Api, Provider};

const CALLS: usize = 15;

fn failure(kind: usize, api: Api) -> Answer {
    let at_once = |answer: Answer| answer.header("retry-after-ms: 1");
    match kind % 4 {
        0 => at_once(Answer::error(429, "rate_limit_error", "slow down")),
        1 => Answer::stream(api.beginning()),
        2 => at_once(Answer::error(500, "api_error", "oops")),
        _ => Answer::nothing(),
    }
}

#[test]
fn with_a_third_of_requests_failing_each_reply_is_paid_for_once() {
    for (seed, api) in APIS.into_iter().enumerate() {
        let (mut random, mut failing) = (fastrand::Rng::with_seed(seed as u64), 0);
        let (sender, replies) = mpsc::channel();
        let provider = Provider::responding(move |earlier, request| {
            // One of every three, at a random place among them.
            if earlier.is_multiple_of(3) {
                failing = earlier + random.usize(..3);
            }
            if earlier == failing {
                return failure(earlier / 3, api);
            }
            sender.send(request.results().len()).unwrap();
            counting_to(CALLS, api, request)
        });
        let mut config = provider.config(api);
        // The default, in place of the stand-in's one retry.
        config["providers"]["test"]["settings"].as_object_mut().unwrap().remove("retries");
        let project = Project::agent("").configured(config);
        let ran = project.run();
        ran.succeeds().holds("last_response", "Done.");

        assert_eq!(Vec::from_iter(replies.try_iter()), Vec::from_iter(0..=CALLS), "{api:?}");
        assert_eq!(project.read("calls"), numbers_below(CALLS));
        let (requests, failed) = (provider.paired_requests(), project.turns("request_failed"));
        assert!(failed.len() >= CALLS / 2 && requests.len() == failed.len() + CALLS + 1);

        // What the broken streams cost is counted too.
        let tokens =
            |usage: &serde_json::Value| usage["output_tokens"].as_u64().unwrap_or(0) as usize;
        let wasted: usize = failed.iter().map(|turn| tokens(&turn["token_usage"])).sum();
        assert!(wasted > 0);
        assert_eq!(tokens(&ran.json["usage"]), 50 * (CALLS + 1) + wasted);
    }
}
