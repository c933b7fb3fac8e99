//! Tests against the server in `ORCHESTRA_LIVE_POSTGRES`, which `tests/live/run cluster` starts.

use serde_json::json;

use super::*;
use crate::store::contract::{Fixture, append_texts, contract_tests, create_run, id, read_texts};
use crate::store::{Head, Signal, Store};

struct NewDatabase {
    url: String,
    home: tempfile::TempDir,
}

fn new_database() -> NewDatabase {
    let server = std::env::var("ORCHESTRA_LIVE_POSTGRES").expect("run this with tests/live/run");
    let name = format!("contract_{:x}", fastrand::u64(..));
    Postgres::open(&server).unwrap().query(&format!("CREATE DATABASE {name}"), &[]).unwrap();
    NewDatabase {
        url: server.replace("/postgres?", &format!("/{name}?")),
        home: tempfile::tempdir().unwrap(),
    }
}

impl NewDatabase {
    fn rows(&self, statement: &str) -> Result<Rows> {
        let database = Postgres::open(&self.url)?;
        database.query("SET search_path = orchestra", &[])?;
        let rows = database.query(statement, &[]);
        // Keep this connection out of the pool: a store that reused it would not check the format.
        lock(&database.0).disconnect();
        rows
    }
}

impl Fixture for NewDatabase {
    fn open(&self) -> Result<Store> {
        Store::open(self.home.path(), Some(&self.url))
    }

    fn sql(&self, statement: &str) -> std::result::Result<Option<i64>, String> {
        self.rows(statement).and_then(first_value).map_err(|error| error.to_string())
    }

    fn payload(&self) -> Vec<u8> {
        self.rows("SELECT payload FROM turns").and_then(first_value).unwrap().unwrap()
    }

    fn make_newer(&self) {
        self.sql("UPDATE format SET version = 99").unwrap();
    }
}

contract_tests!(new_database(), #[ignore = "needs PostgreSQL"]);

#[test]
#[ignore = "needs PostgreSQL"]
fn a_fenced_writer_can_neither_append_nor_drain_signals() {
    let fixture = new_database();
    let [frozen, next] = [(); 2].map(|()| fixture.open().unwrap());
    let (_, head, _old) = create_run(&frozen, "one", json!({}));
    let _new = next.steal_lease(&id("one")).unwrap().unwrap();
    next.send(&id("one"), Signal::Cancel).unwrap();

    // The head has not moved, so only the ownership number tells the two apart.
    assert!(matches!(
        append_texts(&frozen, "one", head, &["late".into()]),
        Err(StoreError::Fenced)
    ));
    assert!(matches!(frozen.drain_signals(&id("one")), Err(StoreError::Fenced)));
    append_texts(&next, "one", head, &["own".into()]).unwrap();
    assert_eq!(read_texts(&next, "one", Head::default()), ["own"]);
    assert_eq!(next.drain_signals(&id("one")).unwrap(), [Signal::Cancel]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_lost_connection_keeps_its_lock_and_a_repeated_append_adds_nothing() {
    let fixture = new_database();
    let store = fixture.open().unwrap();
    let (_, head, _lock) = create_run(&store, "one", json!({}));
    let once = append_texts(&store, "one", head, &["once".into()]).unwrap();
    let others =
        "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
    assert!(
        fixture.sql(&format!("SELECT count(pg_terminate_backend(pid, 5000)) {others}")).unwrap()
            > Some(0)
    );

    assert_eq!(append_texts(&store, "one", head, &["once".into()]).unwrap(), once);
    assert_eq!(read_texts(&store, "one", Head::default()), ["once"]);
    assert!(fixture.open().unwrap().is_held(&id("one")));
}
