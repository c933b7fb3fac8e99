//! What every database must do as a store. `tests/live/run cluster` runs these on PostgreSQL.

use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::machine::State;
use crate::model::{Event, Setup, SourceFile, Steering, Timestamp, Turn};
use crate::view::Summary;

/// An empty database, and a way round the store.
pub(super) trait Bed {
    /// As another process would.
    fn open(&self) -> Result<Store, StoreError>;
    /// The first value that it gives, if any; an error if it is refused.
    fn sql(&self, statement: &str) -> Result<Option<i64>, String>;
    fn payload(&self) -> Vec<u8>;
    fn make_newer(&self);
}

/// One test for each rule, on the bed that the expression makes.
macro_rules! hold_to_the_contract {
    ($bed:expr $(, #[$attribute:meta])?) => {
        $crate::store::contract::hold_to_the_contract! { @each $bed, [$(#[$attribute])?]
            every_kind_of_value_comes_back_and_a_long_one_is_kept_once
            a_payload_is_messagepack_with_named_fields
            turns_never_change_and_a_stale_writer_adds_nothing
            long_runs_that_are_written_side_by_side_are_read_from_any_turn
            a_fork_copies_nothing_and_outlives_its_origin
            runs_are_found_by_project_and_by_prefix
            a_run_has_one_holder_and_is_interrupted_without_one
            a_letter_is_collected_once
            damage_is_found_and_stays_within_its_run
            a_store_of_a_newer_release_is_refused
        }
    };
    (@each $bed:expr, $attributes:tt $($rule:ident)*) => {
        $($crate::store::contract::hold_to_the_contract! { @one $bed, $attributes $rule })*
    };
    (@one $bed:expr, [$(#[$attribute:meta])?] $rule:ident) => {
        #[test]
        $(#[$attribute])?
        fn $rule() {
            $crate::store::contract::$rule(&$bed)
        }
    };
}
pub(super) use hold_to_the_contract;

pub(super) fn id(text: &str) -> RunId {
    RunId(text.into())
}

/// A run of one turn, whose context is `context`.
fn first_turn(context: Value) -> (Turn, Summary) {
    let setup = Arc::new(Setup {
        pipeline: "p".into(),
        source: SourceFile::default(),
        files: Default::default(),
        custom_types: Vec::new(),
        workdir: "/".into(),
        workspace: None,
        start: "start".into(),
        context: serde_json::from_value(context).unwrap(),
        settings: Arc::default(),
    });
    let summary = Summary::of(&State::new(Timestamp(1), setup.clone()));
    (Turn { number: 1, time: Timestamp(1), event: Event::RunStarted(setup) }, summary)
}

fn steering(text: &str) -> Steering {
    Steering { id: 0, text: text.to_owned(), scope: None, is_for_any_model: false }
}

/// The run's project is its id's first letter.
pub(super) fn begin(store: &Store, run: &str, context: Value) -> (Turn, Head, RunLock) {
    let ((turn, summary), lock) = (first_turn(context), store.hold(&id(run)).unwrap().unwrap());
    let head =
        store.append(&id(run), &run[..1], Head::default(), std::slice::from_ref(&turn), &summary);
    (turn, head.unwrap(), lock)
}

pub(super) fn say(
    store: &Store,
    run: &str,
    from: Head,
    texts: &[String],
) -> Result<Head, StoreError> {
    let turns = texts.iter().zip(from.number + 1..).map(|(text, number)| Turn {
        number,
        time: Timestamp(2),
        event: Event::Steered(steering(text)),
    });
    store.append(&id(run), "", from, &turns.collect::<Vec<_>>(), &first_turn(json!({})).1)
}

fn turns(store: &Store, run: &str, after: Head) -> Result<Vec<Turn>, StoreError> {
    let mut turns = Vec::new();
    store.read(&id(run), after, |turn| turns.push(turn)).map(|_| turns)
}

pub(super) fn said(store: &Store, run: &str, after: Head) -> Vec<String> {
    let events = turns(store, run, after).unwrap().into_iter().map(|turn| turn.event);
    events.filter_map(|it| if let Event::Steered(it) = it { Some(it.text) } else { None }).collect()
}

fn count(bed: &impl Bed, table: &str) -> i64 {
    bed.sql(&format!("SELECT count(*) FROM {table}")).unwrap().unwrap()
}

pub(super) fn every_kind_of_value_comes_back_and_a_long_one_is_kept_once(bed: &impl Bed) {
    let (store, long) = (bed.open().unwrap(), "żółć ".repeat(10_000));
    // The last number's bytes are those that start a blob's mark.
    let context = json!({"a": [null, true, -1, -100, -1000, -100_000, i64::MIN, 200, 70_000, vec![0; 70_000], u64::MAX, 0.1, "", "\0", {"type": long}, 0xC7_2001_u32], "b": long});
    let (turn, ..) = begin(&store, "one", context.clone());
    begin(&store, "two", context);

    assert_eq!(turns(&bed.open().unwrap(), "one", Head::default()).unwrap(), [turn]);
    assert_eq!((count(bed, "blobs"), count(bed, "blobs WHERE length(data) < 200")), (1, 1));
}

pub(super) fn a_payload_is_messagepack_with_named_fields(bed: &impl Bed) {
    begin(&bed.open().unwrap(), "one", json!({}));
    let fields = rmpv::decode::read_value(&mut bed.payload().as_slice()).unwrap();
    assert_eq!(fields["pipeline"].as_str(), Some("p"));
}

pub(super) fn turns_never_change_and_a_stale_writer_adds_nothing(bed: &impl Bed) {
    let store = bed.open().unwrap();
    let (_, head, _lock) = begin(&store, "one", json!({}));
    assert!(bed.sql("UPDATE turns SET time = 2").is_err());

    say(&store, "one", head, &["first".into()]).unwrap();
    assert!(matches!(say(&store, "one", head, &["x".repeat(2000)]), Err(StoreError::Overtaken)));
    assert_eq!((count(bed, "turns"), count(bed, "blobs")), (2, 0));
}

pub(super) fn long_runs_that_are_written_side_by_side_are_read_from_any_turn(bed: &impl Bed) {
    let store = bed.open().unwrap();
    let texts = |run: &str| {
        (0..1500)
            .map(|at| format!("{run} {at} ").repeat(if at % 9 == 0 { 300 } else { 1 }))
            .collect::<Vec<_>>()
    };
    let mut runs = ["one", "two"].map(|run| {
        let (_, head, lock) = begin(&store, run, json!({}));
        (run, texts(run), vec![head], lock)
    });
    for at in (0..1500).step_by(100) {
        for (run, texts, heads, _) in &mut runs {
            heads.push(say(&store, run, heads[at / 100], &texts[at..at + 100]).unwrap());
        }
    }
    for (run, texts, heads, _) in runs {
        for at in [0, 1, 14, 15] {
            assert_eq!(said(&store, run, heads[at]), texts[at * 100..]);
        }
        assert_eq!(store.turn_at(heads[3]).unwrap().event, Event::Steered(steering(&texts[299])));
    }
}

pub(super) fn a_fork_copies_nothing_and_outlives_its_origin(bed: &impl Bed) {
    let (store, [shared, own, other]) =
        (bed.open().unwrap(), ["shared", "own", "other"].map(|it| [it.repeat(1000)]));
    let (_, first, _lock) = begin(&store, "one", json!({}));
    let at = say(&store, "one", first, &shared).unwrap();
    let last = say(&store, "one", at, &own).unwrap();
    let _locks = ["two", "late"].map(|run| store.hold(&id(run)).unwrap());
    say(&store, "two", at.shared(), &other).unwrap();
    assert_eq!((count(bed, "turns"), count(bed, "blobs")), (4, 3));

    store.remove(&id("one")).unwrap();
    store.compact().unwrap();
    assert_eq!(said(&store, "two", Head::default()), [shared, other].concat());
    assert_eq!((count(bed, "turns"), count(bed, "blobs")), (3, 2));
    assert!(matches!(say(&store, "late", last.shared(), &own), Err(StoreError::Overtaken)));
}

pub(super) fn runs_are_found_by_project_and_by_prefix(bed: &impl Bed) {
    let store = bed.open().unwrap();
    let _runs = ["ab2", "b1", "ab1", "ac"].map(|run| begin(&store, run, json!({})));
    let ids = |found: Result<Vec<RunEntry>, _>| {
        found.unwrap().into_iter().map(|it| it.id.0).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(ids(store.runs(None, None)), "ac ab1 b1 ab2");
    assert_eq!(ids(store.runs(Some("a"), Some(2))), "ac ab1");
    assert_eq!(ids(store.runs_starting_with("ab")), "ab1 ab2");
    assert_eq!(ids(store.runs_starting_with("%")), "");
    assert!(
        store.summary(&id("ab")).unwrap().is_none() && store.summary(&id("ab1")).unwrap().is_some()
    );
}

pub(super) fn a_run_has_one_holder_and_is_interrupted_without_one(bed: &impl Bed) {
    let [ours, theirs] = [(); 2].map(|()| bed.open().unwrap());
    let (_, head, lock) = begin(&ours, "one", json!({}));
    let status =
        || theirs.runs(None, None).unwrap()[0].summary.as_ref().unwrap().status.to_string();
    assert!(theirs.hold(&id("one")).unwrap().is_none() && ours.is_held(&id("one")));
    assert_eq!(status(), "running");

    drop(lock);
    // Another test's child may have the lock's file between its fork and its exec.
    let lock = theirs.hold(&id("one")).unwrap().unwrap();
    say(&theirs, "one", head, &["next".into()]).unwrap();
    drop(lock);
    assert!((0..200).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(5));
        status() == "interrupted"
    }));
}

pub(super) fn a_letter_is_collected_once(bed: &impl Bed) {
    let [ours, theirs] = [(); 2].map(|()| bed.open().unwrap());
    let _runs = ["one", "two"].map(|run| begin(&ours, run, json!({})));
    let letters = [Letter::Steer(steering("a \0 b")), Letter::Cancel];
    letters.iter().for_each(|letter| theirs.send(&id("one"), letter.clone()).unwrap());
    assert_eq!(ours.collect(&id("two")).unwrap(), []);
    assert_eq!(ours.collect(&id("one")).unwrap(), letters);
    assert_eq!(ours.collect(&id("one")).unwrap(), []);
}

pub(super) fn damage_is_found_and_stays_within_its_run(bed: &impl Bed) {
    let store = bed.open().unwrap();
    begin(&store, "good", json!({}));
    let lost = "DELETE FROM turns WHERE id = (SELECT max(id) FROM turns)";
    for (at, damage) in
        ["UPDATE blobs SET data = hash", "DELETE FROM blobs", lost].into_iter().enumerate()
    {
        let run = format!("bad{at}");
        begin(&store, &run, json!({"a": run.repeat(5000)}));
        bed.sql(damage).unwrap();
        assert!(
            matches!(turns(&store, &run, Head::default()), Err(StoreError::Damaged(_))),
            "{damage}"
        );
        assert_eq!(turns(&store, "good", Head::default()).unwrap().len(), 1);
    }
}

pub(super) fn a_store_of_a_newer_release_is_refused(bed: &impl Bed) {
    drop(bed.open().unwrap());
    bed.make_newer();
    assert!(matches!(bed.open(), Err(StoreError::Newer(_))));
}
