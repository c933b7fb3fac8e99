//! The tests that every database must pass. `tests/live/run cluster` runs them on PostgreSQL.

use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::machine::State;
use crate::model::{Event, EventRecord, Setup, SourceFile, Steering, Timestamp};
use crate::report::Summary;

/// An empty database, with direct SQL access that bypasses the store.
pub(super) trait Fixture {
    /// Opens the store with a new connection, as another process would.
    fn open(&self) -> Result<Store, StoreError>;
    /// Runs a statement, and returns the first value of its result, if any.
    fn sql(&self, statement: &str) -> Result<Option<i64>, String>;
    fn payload(&self) -> Vec<u8>;
    fn make_newer(&self);
}

/// Defines one test for each rule, on the fixture that the expression creates.
macro_rules! contract_tests {
    ($fixture:expr $(, #[$attribute:meta])?) => {
        $crate::store::contract::contract_tests! { @each $fixture, [$(#[$attribute])?]
            every_kind_of_value_comes_back_and_a_long_one_is_kept_once
            a_payload_is_messagepack_with_named_fields
            records_never_change_and_a_stale_writer_adds_nothing
            interleaved_long_runs_are_read_from_any_record
            a_fork_copies_nothing_and_outlives_its_origin
            a_removed_records_id_is_never_reused
            runs_are_found_by_project_and_by_prefix
            a_run_has_one_owner_and_is_interrupted_without_one
            a_signal_is_drained_once
            damage_is_found_and_stays_within_its_run
            a_store_of_a_newer_release_is_refused
        }
    };
    (@each $fixture:expr, $attributes:tt $($rule:ident)*) => {
        $($crate::store::contract::contract_tests! { @one $fixture, $attributes $rule })*
    };
    (@one $fixture:expr, [$(#[$attribute:meta])?] $rule:ident) => {
        #[test]
        $(#[$attribute])?
        fn $rule() {
            $crate::store::contract::$rule(&$fixture)
        }
    };
}
pub(super) use contract_tests;

pub(super) fn id(text: &str) -> RunId {
    RunId(text.into())
}

/// The first record of a run whose context is `context`, and the run's summary.
fn first_record(context: Value) -> (EventRecord, Summary) {
    let setup = Arc::new(Setup {
        pipeline: "p".into(),
        source: SourceFile::default(),
        files: Default::default(),
        custom_types: Vec::new(),
        workdir: "/".into(),
        workspace: None,
        in_place: None,
        start: "start".into(),
        context: serde_json::from_value(context).unwrap(),
        settings: Arc::default(),
    });
    let summary = Summary::of(&State::new(Timestamp(1), setup.clone()));
    (EventRecord { seq: 1, time: Timestamp(1), event: Event::RunStarted(setup) }, summary)
}

fn steering(text: &str) -> Steering {
    Steering { id: 0, text: text.to_owned(), scope: None, is_for_any_model: false }
}

/// Creates and locks a run. The run's project is the first letter of its id.
pub(super) fn create_run(store: &Store, run: &str, context: Value) -> (EventRecord, Head, RunLock) {
    let ((record, summary), lock) =
        (first_record(context), store.try_lock(&id(run)).unwrap().unwrap());
    let head =
        store.append(&id(run), &run[..1], Head::default(), std::slice::from_ref(&record), &summary);
    (record, head.unwrap(), lock)
}

/// Appends one steering record for each text.
pub(super) fn append_texts(
    store: &Store,
    run: &str,
    from: Head,
    texts: &[String],
) -> Result<Head, StoreError> {
    let records = texts.iter().zip(from.number + 1..).map(|(text, number)| EventRecord {
        seq: number,
        time: Timestamp(2),
        event: Event::Steered(steering(text)),
    });
    store.append(&id(run), "", from, &records.collect::<Vec<_>>(), &first_record(json!({})).1)
}

fn records(store: &Store, run: &str, after: Head) -> Result<Vec<EventRecord>, StoreError> {
    let mut records = Vec::new();
    store.read(&id(run), after, |record| records.push(record)).map(|_| records)
}

pub(super) fn read_texts(store: &Store, run: &str, after: Head) -> Vec<String> {
    let events = records(store, run, after).unwrap().into_iter().map(|record| record.event);
    events.filter_map(|it| if let Event::Steered(it) = it { Some(it.text) } else { None }).collect()
}

fn count(fixture: &impl Fixture, table: &str) -> i64 {
    fixture.sql(&format!("SELECT count(*) FROM {table}")).unwrap().unwrap()
}

pub(super) fn every_kind_of_value_comes_back_and_a_long_one_is_kept_once(fixture: &impl Fixture) {
    let (store, long) = (fixture.open().unwrap(), "żółć ".repeat(10_000));
    // The last number is encoded with the same bytes as the start of a blob reference.
    let context = json!({"a": [null, true, -1, -100, -1000, -100_000, i64::MIN, 200, 70_000, vec![0; 70_000], u64::MAX, 0.1, "", "\0", {"type": long}, 0xC7_2001_u32], "b": long});
    let (record, ..) = create_run(&store, "one", context.clone());
    create_run(&store, "two", context);

    assert_eq!(records(&fixture.open().unwrap(), "one", Head::default()).unwrap(), [record]);
    assert_eq!((count(fixture, "blobs"), count(fixture, "blobs WHERE length(data) < 200")), (1, 1));
}

pub(super) fn a_payload_is_messagepack_with_named_fields(fixture: &impl Fixture) {
    create_run(&fixture.open().unwrap(), "one", json!({}));
    let fields = rmpv::decode::read_value(&mut fixture.payload().as_slice()).unwrap();
    assert_eq!(fields["pipeline"].as_str(), Some("p"));
}

pub(super) fn records_never_change_and_a_stale_writer_adds_nothing(fixture: &impl Fixture) {
    let store = fixture.open().unwrap();
    let (_, head, _lock) = create_run(&store, "one", json!({}));
    assert!(fixture.sql("UPDATE turns SET time = 2").is_err());

    append_texts(&store, "one", head, &["first".into()]).unwrap();
    assert!(matches!(
        append_texts(&store, "one", head, &["x".repeat(2000)]),
        Err(StoreError::Fenced)
    ));
    assert_eq!((count(fixture, "turns"), count(fixture, "blobs")), (2, 0));
}

pub(super) fn interleaved_long_runs_are_read_from_any_record(fixture: &impl Fixture) {
    let store = fixture.open().unwrap();
    let texts = |run: &str| {
        (0..1500)
            .map(|at| format!("{run} {at} ").repeat(if at % 9 == 0 { 300 } else { 1 }))
            .collect::<Vec<_>>()
    };
    let mut runs = ["one", "two"].map(|run| {
        let (_, head, lock) = create_run(&store, run, json!({}));
        (run, texts(run), vec![head], lock)
    });
    for at in (0..1500).step_by(100) {
        for (run, texts, heads, _) in &mut runs {
            heads.push(append_texts(&store, run, heads[at / 100], &texts[at..at + 100]).unwrap());
        }
    }
    for (run, texts, heads, _) in runs {
        for at in [0, 1, 14, 15] {
            assert_eq!(read_texts(&store, run, heads[at]), texts[at * 100..]);
        }
        assert_eq!(store.record_at(heads[3]).unwrap().event, Event::Steered(steering(&texts[299])));
    }
}

pub(super) fn a_fork_copies_nothing_and_outlives_its_origin(fixture: &impl Fixture) {
    let (store, [shared, own, other]) =
        (fixture.open().unwrap(), ["shared", "own", "other"].map(|it| [it.repeat(1000)]));
    let (_, first, _lock) = create_run(&store, "one", json!({}));
    let at = append_texts(&store, "one", first, &shared).unwrap();
    let last = append_texts(&store, "one", at, &own).unwrap();
    let _locks = ["two", "late"].map(|run| store.try_lock(&id(run)).unwrap());
    append_texts(&store, "two", at.shared(), &other).unwrap();
    assert_eq!((count(fixture, "turns"), count(fixture, "blobs")), (4, 3));

    store.remove(&id("one")).unwrap();
    store.compact().unwrap();
    assert_eq!(read_texts(&store, "two", Head::default()), [shared, other].concat());
    assert_eq!((count(fixture, "turns"), count(fixture, "blobs")), (3, 2));
    assert!(matches!(append_texts(&store, "late", last.shared(), &own), Err(StoreError::Fenced)));
}

pub(super) fn a_removed_records_id_is_never_reused(fixture: &impl Fixture) {
    let (store, mut removed) = (fixture.open().unwrap(), Vec::new());
    let _lock = store.try_lock(&id("fork")).unwrap();
    for run in ["one", "two", "three"] {
        let (_, first, _lock) = create_run(&store, run, json!({}));
        let last = append_texts(&store, run, first, &[run.repeat(1000)]).unwrap();
        for &head in &removed {
            assert!(matches!(store.record_at(head), Err(StoreError::Damaged(_))));
            let forked = append_texts(&store, "fork", head.shared(), &["mine".into()]);
            assert!(matches!(forked, Err(StoreError::Fenced)));
        }
        removed.extend([first, last]);
        store.remove(&id(run)).unwrap();
        store.compact().unwrap();
        store.compact().unwrap();
        assert_eq!((count(fixture, "turns WHERE number > 0"), count(fixture, "blobs")), (0, 0));
    }
}

pub(super) fn runs_are_found_by_project_and_by_prefix(fixture: &impl Fixture) {
    let store = fixture.open().unwrap();
    let _runs = ["ab2", "b1", "ab1", "ac"].map(|run| create_run(&store, run, json!({})));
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

pub(super) fn a_run_has_one_owner_and_is_interrupted_without_one(fixture: &impl Fixture) {
    let [ours, theirs] = [(); 2].map(|()| fixture.open().unwrap());
    let (_, head, lock) = create_run(&ours, "one", json!({}));
    let status =
        || theirs.runs(None, None).unwrap()[0].summary.as_ref().unwrap().status.to_string();
    assert!(theirs.try_lock(&id("one")).unwrap().is_none() && ours.is_held(&id("one")));
    assert_eq!(status(), "running");

    drop(lock);
    // Another test's child process may hold the lock file between its fork and its exec.
    let lock = theirs.try_lock(&id("one")).unwrap().unwrap();
    append_texts(&theirs, "one", head, &["next".into()]).unwrap();
    drop(lock);
    assert!((0..200).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(5));
        status() == "interrupted"
    }));
}

pub(super) fn a_signal_is_drained_once(fixture: &impl Fixture) {
    let [ours, theirs] = [(); 2].map(|()| fixture.open().unwrap());
    let _runs = ["one", "two"].map(|run| create_run(&ours, run, json!({})));
    let signals = [Signal::Steer(steering("a \0 b")), Signal::Cancel];
    for signal in &signals {
        theirs.send(&id("one"), signal.clone()).unwrap();
    }
    assert_eq!(ours.drain_signals(&id("two")).unwrap(), []);
    assert_eq!(ours.drain_signals(&id("one")).unwrap(), signals);
    assert_eq!(ours.drain_signals(&id("one")).unwrap(), []);
}

pub(super) fn damage_is_found_and_stays_within_its_run(fixture: &impl Fixture) {
    let store = fixture.open().unwrap();
    create_run(&store, "good", json!({}));
    let lost = "DELETE FROM turns WHERE id = (SELECT max(id) FROM turns)";
    for (at, damage) in
        ["UPDATE blobs SET data = hash", "DELETE FROM blobs", lost].into_iter().enumerate()
    {
        let run = format!("bad{at}");
        create_run(&store, &run, json!({"a": run.repeat(5000)}));
        fixture.sql(damage).unwrap();
        assert!(
            matches!(records(&store, &run, Head::default()), Err(StoreError::Damaged(_))),
            "{damage}"
        );
        assert_eq!(records(&store, "good", Head::default()).unwrap().len(), 1);
    }
}

pub(super) fn a_store_of_a_newer_release_is_refused(fixture: &impl Fixture) {
    drop(fixture.open().unwrap());
    fixture.make_newer();
    assert!(matches!(fixture.open(), Err(StoreError::Newer(_))));
}
