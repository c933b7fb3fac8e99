use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::machine::State;
use crate::model::{Event, Setup, SourceFile, Timestamp, Turn};
use crate::view::Summary;

/// A run of one turn, whose context is `context`.
fn first_turn(context: serde_json::Value) -> (Turn, Summary) {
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

fn begin(store: &Store, id: &str, context: serde_json::Value) -> (Turn, Head) {
    let (turn, summary) = first_turn(context);
    let turns = std::slice::from_ref(&turn);
    let head = store.append(&RunId(id.into()), "", Head::default(), turns, &summary).unwrap();
    (turn, head)
}

fn turns(store: &Store, id: &str) -> Result<Vec<Turn>, StoreError> {
    let mut turns = Vec::new();
    store.read(&RunId(id.into()), Head::default(), |turn| turns.push(turn)).map(|_| turns)
}

fn number(store: &Store, query: &str) -> i64 {
    store.connection.query_row(query, [], |row| row.get(0)).unwrap()
}

#[test]
fn every_kind_of_value_comes_back_and_a_long_one_is_kept_once() {
    let home = tempfile::tempdir().unwrap();
    let store = Store::open(home.path()).unwrap();
    let long = "żółć ".repeat(10_000);
    let context = json!({"a": [null, true, -1, u64::MAX, 0.1, "", {"type": long}], "b": long});
    let (turn, _) = begin(&store, "one", context.clone());
    begin(&store, "two", context);

    assert_eq!(turns(&Store::open(home.path()).unwrap(), "one").unwrap(), [turn]);
    assert_eq!(number(&store, "SELECT count(*) FROM blobs"), 1);
    assert!(number(&store, "SELECT length(data) FROM blobs") < 200);
}

#[test]
fn a_payload_is_messagepack_with_named_fields_and_every_commit_is_synced() {
    let home = tempfile::tempdir().unwrap();
    let store = Store::open(home.path()).unwrap();
    begin(&store, "one", json!({}));
    let payload: Vec<u8> =
        store.connection.query_row("SELECT payload FROM turns", [], |row| row.get(0)).unwrap();
    let fields = rmpv::decode::read_value(&mut payload.as_slice()).unwrap();
    assert_eq!(fields["pipeline"].as_str(), Some("p"));

    const FULL: i64 = 2;
    assert_eq!(number(&store, "PRAGMA synchronous"), FULL);
    assert_eq!(number(&store, "SELECT journal_mode = 'wal' FROM pragma_journal_mode"), 1);
}

#[test]
fn turns_never_change_and_a_stale_writer_adds_nothing() {
    let home = tempfile::tempdir().unwrap();
    let store = Store::open(home.path()).unwrap();
    let (turn, head) = begin(&store, "one", json!({}));
    assert!(store.connection.execute("UPDATE turns SET time = 2", []).is_err());

    let (next, summary) = ([Turn { number: 2, ..turn }], first_turn(json!({})).1);
    let append = || store.append(&RunId("one".into()), "", head, &next, &summary);
    append().unwrap();
    assert!(matches!(append(), Err(StoreError::Overtaken)));
    assert_eq!(number(&store, "SELECT count(*) FROM turns"), 2);
}

#[test]
fn damage_is_found_and_stays_within_its_run() {
    for damage in
        ["UPDATE blobs SET data = x'00'", "DELETE FROM blobs", "DELETE FROM turns WHERE id = 1"]
    {
        let home = tempfile::tempdir().unwrap();
        let store = Store::open(home.path()).unwrap();
        begin(&store, "bad", json!({"a": "x".repeat(5000)}));
        begin(&store, "good", json!({}));
        store.connection.execute(damage, []).unwrap();
        assert!(matches!(turns(&store, "bad"), Err(StoreError::Damaged(_))), "{damage}");
        assert_eq!(turns(&store, "good").unwrap().len(), 1);
    }
}
