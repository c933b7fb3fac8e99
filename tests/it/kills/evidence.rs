//! Holds the log against the work that was seen to begin.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

/// What has been seen of one run, each time that its process ended.
#[derive(Default)]
pub struct Evidence {
    log: Vec<Value>,
    /// How often each piece of work had begun when the log first held its result.
    finished: BTreeMap<String, usize>,
    /// How much had begun when the last process ended.
    seen: usize,
}

impl Evidence {
    pub fn check(&mut self, begun: &[String], log: &[Value]) {
        assert!(log.starts_with(&self.log), "the log has lost or changed a turn");
        let of_this_life = &begun[std::mem::replace(&mut self.seen, begun.len())..];
        let distinct = BTreeSet::from_iter(of_this_life).len();
        assert_eq!(distinct, of_this_life.len(), "one process began work twice: {of_this_life:?}");
        let times = |name: &str| begun.iter().filter(|it| *it == name).count();
        for turn in &log[self.log.len()..] {
            for name in named_in(&turn.to_string()) {
                self.finished.entry(name.to_owned()).or_insert_with(|| times(name));
            }
        }
        self.log = log.to_vec();

        for (name, &then) in &self.finished {
            assert_eq!(times(name), then, "{name} began again after it was recorded: {begun:?}");
        }
        // These two hold even if the log were to leave out what it ought to record.
        let mut earlier = BTreeSet::new();
        for name in begun {
            let later = earlier.iter().find(|it: &&&String| precedes(name, it));
            assert!(later.is_none(), "{name} began again after {later:?} had: {begun:?}");
            earlier.insert(name);
        }
        for name in earlier.iter().filter(|it| !self.finished.contains_key(**it)) {
            let later = earlier.iter().find(|it| precedes(name, it));
            assert!(later.is_none(), "{later:?} has begun, and the log lacks the end of {name}");
        }
    }

    pub fn begun_again(&self) -> usize {
        self.finished.values().map(|times| times - 1).sum()
    }
}

/// The work whose results this text holds.
pub fn named_in(text: &str) -> impl Iterator<Item = &str> {
    static DID: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"did:(\d-\w+-\d)").unwrap());
    DID.captures_iter(text).map(|it| it.get(1).unwrap().as_str())
}

/// Stages follow each other, and so do the places of a lane. The lanes of a stage run at once.
fn precedes(first: &str, second: &str) -> bool {
    let [first, second] = [first, second].map(|name| name.split('-').collect::<Vec<_>>());
    first[0] < second[0] || (first[..2] == second[..2] && first[2] < second[2])
}
