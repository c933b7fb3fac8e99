//! On the server of `ORCHESTRA_LIVE_POSTGRES`, which `tests/live/run cluster` starts.

use serde_json::json;

use super::*;
use crate::store::contract::{Bed, begin, hold_to_the_contract, id, said, say};
use crate::store::{Head, Letter, Store};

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
        // Or the store would get this connection, and not notice a newer format.
        lock(&database.0).client = None;
        rows
    }
}

impl Bed for NewDatabase {
    fn open(&self) -> Result<Store> {
        Store::open(self.home.path(), Some(&self.url))
    }

    fn sql(&self, statement: &str) -> std::result::Result<Option<i64>, String> {
        self.rows(statement).and_then(only).map_err(|error| error.to_string())
    }

    fn payload(&self) -> Vec<u8> {
        self.rows("SELECT payload FROM turns").and_then(only).unwrap().unwrap()
    }

    fn make_newer(&self) {
        self.sql("UPDATE format SET version = 99").unwrap();
    }
}

hold_to_the_contract!(new_database(), #[ignore = "needs PostgreSQL"]);

#[test]
#[ignore = "needs PostgreSQL"]
fn a_writer_whose_run_was_seized_can_write_and_take_nothing() {
    let bed = new_database();
    let [frozen, next] = [(); 2].map(|()| bed.open().unwrap());
    let (_, head, _old) = begin(&frozen, "one", json!({}));
    let _new = next.seize(&id("one")).unwrap().unwrap();
    next.send(&id("one"), Letter::Cancel).unwrap();

    // The head has not moved, so only the ownership number tells the two apart.
    assert!(matches!(say(&frozen, "one", head, &["late".into()]), Err(StoreError::Overtaken)));
    assert!(matches!(frozen.collect(&id("one")), Err(StoreError::Overtaken)));
    say(&next, "one", head, &["own".into()]).unwrap();
    assert_eq!(said(&next, "one", Head::default()), ["own"]);
    assert_eq!(next.collect(&id("one")).unwrap(), [Letter::Cancel]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_lost_connection_loses_no_hold_and_a_repeated_append_adds_nothing() {
    let bed = new_database();
    let store = bed.open().unwrap();
    let (_, head, _lock) = begin(&store, "one", json!({}));
    let once = say(&store, "one", head, &["once".into()]).unwrap();
    let others =
        "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
    assert!(
        bed.sql(&format!("SELECT count(pg_terminate_backend(pid, 5000)) {others}")).unwrap()
            > Some(0)
    );

    assert_eq!(say(&store, "one", head, &["once".into()]).unwrap(), once);
    assert_eq!(said(&store, "one", Head::default()), ["once"]);
    assert!(bed.open().unwrap().is_held(&id("one")));
}
