//! The store in PostgreSQL, which many machines share.

mod connection;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio_postgres::Client;
use tokio_postgres::types::{FromSqlOwned, ToSql, Type};

use super::StoreError;
use super::database::{
    Append, Blob, Database, Hash, Listed, Result, Row, RunLock, Which, missing_turn,
};
use crate::model::RunId;
use connection::{Address, Trouble};

/// Long enough for a restart or a failover. A reply that was paid for may be waiting.
const PATIENCE_OF_A_WRITER: Duration = Duration::from_secs(300);
const PATIENCE: Duration = Duration::from_secs(30);

type Values<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];
type Rows = Vec<tokio_postgres::Row>;

pub(super) struct Postgres(Arc<Mutex<Session>>);

struct Session {
    address: Address,
    client: Option<Client>,
    /// The ownership number of each run that it holds.
    held: HashMap<RunId, i64>,
}

struct Held(Arc<Mutex<Session>>, RunId);

fn lock(session: &Mutex<Session>) -> MutexGuard<'_, Session> {
    session.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Session {
    fn try_once(&mut self, statement: &str, values: Values) -> std::result::Result<Rows, Trouble> {
        let client = match self.client.take().filter(|it| !it.is_closed()) {
            Some(client) => client,
            None => {
                let client = self.address.connect()?;
                for (run, owner) in &self.held {
                    let values: Values = &[(&run.0, Type::TEXT), (owner, Type::INT8)];
                    self.address.wait(client.query_typed(
                        "SELECT pg_try_advisory_lock(orchestra.lock_of($1, $2))",
                        values,
                    ))?;
                }
                client
            }
        };
        let rows = self.address.wait(client.query_typed(statement, values));
        self.client = (!matches!(rows, Err(Trouble::Passing(_)))).then_some(client);
        rows
    }

    /// The statement must be safe to repeat.
    fn query(&mut self, statement: &str, values: Values, patience: Duration) -> Result<Rows> {
        let (began, mut pause) = (Instant::now(), Duration::from_millis(50));
        loop {
            match self.try_once(statement, values) {
                Ok(rows) => return Ok(rows),
                Err(Trouble::Lasting(error)) => return Err(error),
                Err(Trouble::Passing(why)) if began.elapsed() >= patience => {
                    return Err(self.address.error(&why));
                }
                Err(Trouble::Passing(why)) => tracing::warn!(why, "PostgreSQL is tried again"),
            }
            std::thread::sleep(pause.mul_f64(0.5 + fastrand::f64()));
            pause = (pause * 2).min(Duration::from_secs(2));
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.client.take().into_iter().for_each(|client| self.address.keep_for_later(client));
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut session = lock(&self.0);
        let owner = session.held.remove(&self.1);
        let values: Values = &[(&self.1.0, Type::TEXT), (&owner, Type::INT8)];
        // A connection that is lost has let go already.
        if session.client.is_some()
            && session
                .try_once("SELECT pg_advisory_unlock(orchestra.lock_of($1, $2))", values)
                .is_err()
        {
            session.client = None;
        }
    }
}

fn cell<T: FromSqlOwned>(row: &tokio_postgres::Row, at: usize) -> Result<T> {
    row.try_get(at).map_err(|why| StoreError::Damaged(why.to_string()))
}

/// `None` for no row, and for null.
fn only<T: FromSqlOwned>(rows: Rows) -> Result<Option<T>> {
    rows.first().map_or(Ok(None), |row| cell(row, 0))
}

impl Postgres {
    /// It does not wait for a server that is absent, since the address may be wrong.
    pub fn open(url: &str) -> Result<Self> {
        let mut session =
            Session { address: Address::parse(url)?, client: None, held: HashMap::new() };
        session.query("SELECT 1", &[], Duration::from_millis(200))?;
        Ok(Self(Arc::new(session.into())))
    }

    fn query(&self, statement: &str, values: Values) -> Result<Rows> {
        lock(&self.0).query(statement, values, PATIENCE)
    }

    fn take(&self, run: &RunId, seizes: bool) -> Result<Option<RunLock>> {
        let owner = only(self.query(
            "SELECT orchestra.hold($1, $2)",
            &[(&run.0, Type::TEXT), (&seizes, Type::BOOL)],
        )?)?;
        Ok(owner.map(|owner| {
            lock(&self.0).held.insert(run.clone(), owner);
            RunLock(Box::new(Held(self.0.clone(), run.clone())))
        }))
    }
}

impl Database for Postgres {
    fn append(
        &self,
        &Append { run, project, parent, rows, blobs, summary }: &Append,
    ) -> Result<i64> {
        let mut session = lock(&self.0);
        let owner = *session.held.get(run).ok_or(StoreError::Overtaken)?;
        let numbers = |of: fn(&Row) -> i64| rows.iter().map(of).collect::<Vec<_>>();
        let (kinds, payloads): (Vec<_>, Vec<_>) =
            rows.iter().map(|it| (&it.kind, &it.payload)).unzip();
        let (hashes, (sizes, datas)): (Vec<_>, (Vec<_>, Vec<_>)) =
            blobs.iter().map(|it| (&it.hash[..], (it.size, &it.data))).unzip();
        let values: Values = &[
            (&run.0, Type::TEXT),
            (&owner, Type::INT8),
            (&project, Type::TEXT),
            (&parent, Type::INT8),
            (&summary, Type::TEXT),
            (&numbers(|it| it.number), Type::INT8_ARRAY),
            (&kinds, Type::TEXT_ARRAY),
            (&numbers(|it| it.version), Type::INT8_ARRAY),
            (&numbers(|it| it.time), Type::INT8_ARRAY),
            (&payloads, Type::BYTEA_ARRAY),
            (&hashes, Type::BYTEA_ARRAY),
            (&sizes, Type::INT8_ARRAY),
            (&datas, Type::BYTEA_ARRAY),
        ];
        let statement =
            "SELECT orchestra.append($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)";
        only(session.query(statement, values, PATIENCE_OF_A_WRITER)?)?.ok_or(StoreError::Overtaken)
    }

    fn chain(&self, run: &RunId, after: Option<i64>) -> Result<Vec<i64>> {
        // A parent is always older, which also rules out a cycle.
        let statement = "WITH RECURSIVE chain AS (
                SELECT turns.id, parent FROM orchestra.turns JOIN orchestra.runs ON head = turns.id WHERE runs.id = $1
                UNION ALL SELECT turns.id, turns.parent FROM chain, LATERAL (
                    SELECT id, parent FROM orchestra.turns WHERE id = chain.parent LIMIT 1
                ) AS turns WHERE chain.parent < chain.id AND chain.id IS DISTINCT FROM $2
            ) SELECT id, parent FROM chain ORDER BY id";
        let rows = self.query(statement, &[(&run.0, Type::TEXT), (&after, Type::INT8)])?;
        let ids = rows.iter().map(|row| cell(row, 0)).collect::<Result<Vec<i64>>>()?;
        match (ids.split_first(), after) {
            (Some((first, rest)), Some(after)) if *first == after => Ok(rest.to_vec()),
            (Some(_), None) if cell::<Option<i64>>(&rows[0], 1)?.is_none() => Ok(ids),
            _ => Err(missing_turn()),
        }
    }

    fn rows(&self, ids: &[i64]) -> Result<Vec<Row>> {
        let statement = "SELECT number, type, version, time, payload FROM orchestra.turns WHERE id = ANY ($1) ORDER BY id";
        let read = |it| {
            Ok(Row {
                number: cell(it, 0)?,
                kind: cell(it, 1)?,
                version: cell(it, 2)?,
                time: cell(it, 3)?,
                payload: cell(it, 4)?,
            })
        };
        self.query(statement, &[(&ids, Type::INT8_ARRAY)])?.iter().map(read).collect()
    }

    fn blobs(&self, hashes: &[Hash]) -> Result<Vec<Blob>> {
        let hashes: Vec<_> = hashes.iter().map(|it| &it[..]).collect();
        let rows = self.query(
            "SELECT hash, size, data FROM orchestra.blobs WHERE hash = ANY ($1)",
            &[(&hashes, Type::BYTEA_ARRAY)],
        )?;
        let read = |it| {
            Ok(Blob {
                hash: cell::<Vec<u8>>(it, 0)?.try_into().unwrap_or_default(),
                size: cell(it, 1)?,
                data: cell(it, 2)?,
            })
        };
        rows.iter().map(read).collect()
    }

    fn list(&self, which: Which) -> Result<Vec<Listed>> {
        let (clauses, text, most) = match which {
            Which::Newest(None, most) => ("WHERE $1 = '' ORDER BY position DESC", "", most),
            Which::Newest(Some(project), most) => {
                ("WHERE project = $1 ORDER BY position DESC", project, most)
            }
            Which::StartingWith(prefix) => {
                ("WHERE id >= $1 AND id < $1 || '~' ORDER BY id", prefix, Some(5))
            }
        };
        // No id holds one, and PostgreSQL would refuse it.
        let text = text.replace('\0', "~");
        let statement =
            format!("SELECT id, project, summary FROM orchestra.runs {clauses} LIMIT $2");
        let rows =
            self.query(&statement, &[(&text, Type::TEXT), (&most.map(i64::from), Type::INT8)])?;
        rows.iter().map(|it| Ok((cell(it, 0)?, cell(it, 1)?, cell(it, 2)?))).collect()
    }

    fn hold(&self, run: &RunId, _: &Path) -> Result<Option<RunLock>> {
        // The server may not have noticed yet that the last holder has exited.
        for _ in 0..20 {
            if let Some(lock) = self.take(run, false)? {
                return Ok(Some(lock));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(None)
    }

    fn seize(&self, run: &RunId, _: &Path) -> Result<Option<RunLock>> {
        self.take(run, true)
    }

    fn is_held(&self, run: &RunId, _: &Path) -> bool {
        let statement = "SELECT NOT pg_try_advisory_xact_lock_shared(orchestra.lock_of(id, owner)) FROM orchestra.runs WHERE id = $1";
        let is_ours = lock(&self.0).held.contains_key(run);
        is_ours
            || matches!(
                self.query(statement, &[(&run.0, Type::TEXT)]).and_then(only),
                Ok(Some(true))
            )
    }

    fn send(&self, run: &RunId, letter: &str) -> Result<()> {
        let values: Values = &[(&run.0, Type::TEXT), (&letter, Type::TEXT)];
        // Not tried again, or an agent might be told twice.
        lock(&self.0)
            .query(
                "INSERT INTO orchestra.letters (run, body) VALUES ($1, $2)",
                values,
                Duration::ZERO,
            )
            .map(drop)
    }

    fn collect(&self, run: &RunId) -> Result<Vec<String>> {
        let mut session = lock(&self.0);
        let owner = session.held.get(run).copied();
        let statement = "WITH own AS (SELECT FROM orchestra.runs WHERE id = $1 AND owner = $2),
            taken AS (DELETE FROM orchestra.letters WHERE run = $1 AND EXISTS (SELECT FROM own) RETURNING id, body)
            SELECT ARRAY(SELECT body FROM taken ORDER BY id) FROM own";
        match session.try_once(statement, &[(&run.0, Type::TEXT), (&owner, Type::INT8)]) {
            Ok(rows) => only(rows)?.ok_or(StoreError::Overtaken),
            Err(Trouble::Lasting(error)) => Err(error),
            // Steps that are under way need no server until they end.
            Err(Trouble::Passing(_)) => Ok(Vec::new()),
        }
    }

    fn poll_interval(&self) -> Duration {
        Duration::from_millis(500)
    }

    fn remove(&self, run: &RunId) -> Result<()> {
        let statement = "WITH gone AS (DELETE FROM orchestra.runs WHERE id = $1 RETURNING head),
            unread AS (DELETE FROM orchestra.letters WHERE run = $1)
            INSERT INTO orchestra.loose_ends SELECT head FROM gone";
        self.query(statement, &[(&run.0, Type::TEXT)]).map(drop)
    }

    /// A run at a time, because appends wait meanwhile.
    fn compact(&self, _: bool) -> Result<()> {
        while only(self.query("SELECT orchestra.compact_one()", &[])?)? == Some(true) {}
        Ok(())
    }

    /// The server looks after its own pages.
    fn damage(&self) -> Result<Option<String>> {
        Ok(None)
    }
}
