//! The store in PostgreSQL, which many machines share.

mod connection;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use deadpool_postgres::Object;
use tokio_postgres::types::{FromSqlOwned, ToSql, Type};

use super::StoreError;
use super::database::{
    Append, Blob, Database, Hash, Result, Row, RunFilter, RunLock, RunRow, missing_record,
};
use crate::model::RunId;
use connection::{QueryError, ServerAddress};

/// How long an append is retried. It must outlast a restart or a failover, because the record may
/// hold a reply that was paid for.
const APPEND_RETRY_TIMEOUT: Duration = Duration::from_secs(300);
const RETRY_TIMEOUT: Duration = Duration::from_secs(30);

type Parameters<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];
type Rows = Vec<tokio_postgres::Row>;

pub(super) struct Postgres(Arc<Mutex<DatabaseSession>>);

struct DatabaseSession {
    address: ServerAddress,
    /// Kept for the whole session, because advisory locks belong to a connection.
    client: Option<Object>,
    /// The ownership number of each run that this session has locked. A write with an outdated
    /// number is fenced.
    held: HashMap<RunId, i64>,
}

/// Unlocks a run when dropped.
struct AdvisoryLock {
    session: Arc<Mutex<DatabaseSession>>,
    run: RunId,
}

fn lock(session: &Mutex<DatabaseSession>) -> MutexGuard<'_, DatabaseSession> {
    session.lock().unwrap_or_else(PoisonError::into_inner)
}

impl DatabaseSession {
    fn try_once(
        &mut self,
        statement: &str,
        values: Parameters,
    ) -> std::result::Result<Rows, QueryError> {
        let client = match self.client.take() {
            Some(client) if !client.is_closed() => client,
            Some(closed) => {
                connection::close(closed);
                self.connect()?
            }
            None => self.connect()?,
        };
        let rows = self.address.wait(client.query_typed(statement, values));
        match rows {
            Err(QueryError::Transient(_)) => connection::close(client),
            _ => self.client = Some(client),
        }
        rows
    }

    /// Connects, and takes again the advisory locks that were lost with the last connection.
    fn connect(&self) -> std::result::Result<Object, QueryError> {
        let client = self.address.connect()?;
        for (run, owner) in &self.held {
            let statement = "SELECT pg_try_advisory_lock(orchestra.lock_of($1, $2))";
            let values: Parameters = &[(&run.0, Type::TEXT), (owner, Type::INT8)];
            if let Err(error) = self.address.wait(client.query_typed(statement, values)) {
                connection::close(client);
                return Err(error);
            }
        }
        Ok(client)
    }

    fn disconnect(&mut self) {
        if let Some(client) = self.client.take() {
            connection::close(client);
        }
    }

    /// Runs a statement, and retries transient errors. The statement must be idempotent.
    fn query(
        &mut self,
        statement: &str,
        values: Parameters,
        retry_timeout: Duration,
    ) -> Result<Rows> {
        let (started, mut backoff) = (Instant::now(), Duration::from_millis(50));
        loop {
            match self.try_once(statement, values) {
                Ok(rows) => return Ok(rows),
                Err(QueryError::Permanent(error)) => return Err(error),
                Err(QueryError::Transient(why)) if started.elapsed() >= retry_timeout => {
                    return Err(self.address.error(&why));
                }
                Err(QueryError::Transient(why)) => tracing::warn!(why, "PostgreSQL is tried again"),
            }
            std::thread::sleep(backoff.mul_f64(0.5 + fastrand::f64()));
            backoff = (backoff * 2).min(Duration::from_secs(2));
        }
    }
}

impl Drop for DatabaseSession {
    fn drop(&mut self) {
        if let Some(client) = self.client.take() {
            connection::release(client);
        }
    }
}

impl Drop for AdvisoryLock {
    fn drop(&mut self) {
        let mut session = lock(&self.session);
        let owner = session.held.remove(&self.run);
        let values: Parameters = &[(&self.run.0, Type::TEXT), (&owner, Type::INT8)];
        // A lost connection has already released its locks.
        if session.client.is_some()
            && session
                .try_once("SELECT pg_advisory_unlock(orchestra.lock_of($1, $2))", values)
                .is_err()
        {
            session.disconnect();
        }
    }
}

fn column_value<T: FromSqlOwned>(row: &tokio_postgres::Row, at: usize) -> Result<T> {
    row.try_get(at).map_err(|why| StoreError::Damaged(why.to_string()))
}

/// The first column of the first row. `None` if there is no row, or the value is null.
fn first_value<T: FromSqlOwned>(rows: Rows) -> Result<Option<T>> {
    rows.first().map_or(Ok(None), |row| column_value(row, 0))
}

impl Postgres {
    /// Fails quickly if the server is unreachable, because the address may be wrong.
    pub fn open(url: &str) -> Result<Self> {
        let mut session = DatabaseSession {
            address: ServerAddress::parse(url)?,
            client: None,
            held: HashMap::new(),
        };
        session.query("SELECT 1", &[], Duration::from_millis(200))?;
        Ok(Self(Arc::new(session.into())))
    }

    fn query(&self, statement: &str, values: Parameters) -> Result<Rows> {
        lock(&self.0).query(statement, values, RETRY_TIMEOUT)
    }

    fn acquire(&self, run: &RunId, steal: bool) -> Result<Option<RunLock>> {
        let owner = first_value(self.query(
            "SELECT orchestra.hold($1, $2)",
            &[(&run.0, Type::TEXT), (&steal, Type::BOOL)],
        )?)?;
        Ok(owner.map(|owner| {
            lock(&self.0).held.insert(run.clone(), owner);
            RunLock(Box::new(AdvisoryLock { session: self.0.clone(), run: run.clone() }))
        }))
    }
}

impl Database for Postgres {
    fn append(
        &self,
        &Append { run, project, parent, rows, blobs, summary }: &Append,
    ) -> Result<i64> {
        let mut session = lock(&self.0);
        let owner = *session.held.get(run).ok_or(StoreError::Fenced)?;
        let numbers = |column: fn(&Row) -> i64| rows.iter().map(column).collect::<Vec<_>>();
        let (kinds, payloads): (Vec<_>, Vec<_>) =
            rows.iter().map(|it| (&it.kind, &it.payload)).unzip();
        let (hashes, (sizes, datas)): (Vec<_>, (Vec<_>, Vec<_>)) =
            blobs.iter().map(|it| (&it.hash[..], (it.size, &it.data))).unzip();
        let values: Parameters = &[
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
        first_value(session.query(statement, values, APPEND_RETRY_TIMEOUT)?)?
            .ok_or(StoreError::Fenced)
    }

    fn chain(&self, run: &RunId, after: Option<i64>) -> Result<Vec<i64>> {
        // A parent always has a lower id than its child. Requiring that also rules out a cycle.
        let statement = "WITH RECURSIVE chain AS (
                SELECT turns.id, parent FROM orchestra.turns JOIN orchestra.runs ON head = turns.id WHERE runs.id = $1
                UNION ALL SELECT turns.id, turns.parent FROM chain, LATERAL (
                    SELECT id, parent FROM orchestra.turns WHERE id = chain.parent LIMIT 1
                ) AS turns WHERE chain.parent < chain.id AND chain.id IS DISTINCT FROM $2
            ) SELECT id, parent FROM chain ORDER BY id";
        let rows = self.query(statement, &[(&run.0, Type::TEXT), (&after, Type::INT8)])?;
        let ids = rows.iter().map(|row| column_value(row, 0)).collect::<Result<Vec<i64>>>()?;
        match (ids.split_first(), after) {
            (Some((first, rest)), Some(after)) if *first == after => Ok(rest.to_vec()),
            (Some(_), None) if column_value::<Option<i64>>(&rows[0], 1)?.is_none() => Ok(ids),
            _ => Err(missing_record()),
        }
    }

    fn rows(&self, ids: &[i64]) -> Result<Vec<Row>> {
        let statement = "SELECT number, type, version, time, payload FROM orchestra.turns WHERE id = ANY ($1) ORDER BY id";
        let read = |row| {
            Ok(Row {
                number: column_value(row, 0)?,
                kind: column_value(row, 1)?,
                version: column_value(row, 2)?,
                time: column_value(row, 3)?,
                payload: column_value(row, 4)?,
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
        let read = |row| {
            Ok(Blob {
                hash: column_value::<Vec<u8>>(row, 0)?.try_into().unwrap_or_default(),
                size: column_value(row, 1)?,
                data: column_value(row, 2)?,
            })
        };
        rows.iter().map(read).collect()
    }

    fn list(&self, filter: RunFilter) -> Result<Vec<RunRow>> {
        let (clauses, text, limit) = match filter {
            RunFilter::Newest { project: None, limit } => {
                ("WHERE $1 = '' ORDER BY position DESC", "", limit)
            }
            RunFilter::Newest { project: Some(project), limit } => {
                ("WHERE project = $1 ORDER BY position DESC", project, limit)
            }
            RunFilter::StartingWith(prefix) => {
                ("WHERE id >= $1 AND id < $1 || '~' ORDER BY id", prefix, Some(5))
            }
        };
        // PostgreSQL rejects a NUL character. No id contains `~` either, so the result is the same.
        let text = text.replace('\0', "~");
        let statement =
            format!("SELECT id, project, summary FROM orchestra.runs {clauses} LIMIT $2");
        let rows =
            self.query(&statement, &[(&text, Type::TEXT), (&limit.map(i64::from), Type::INT8)])?;
        let read = |row| {
            Ok(RunRow {
                id: column_value(row, 0)?,
                project: column_value(row, 1)?,
                summary: column_value(row, 2)?,
            })
        };
        rows.iter().map(read).collect()
    }

    fn try_lock(&self, run: &RunId, _: &Path) -> Result<Option<RunLock>> {
        // Retry briefly: the server may not have noticed yet that the last owner has exited.
        for _ in 0..20 {
            if let Some(lock) = self.acquire(run, false)? {
                return Ok(Some(lock));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(None)
    }

    fn steal_lease(&self, run: &RunId, _: &Path) -> Result<Option<RunLock>> {
        self.acquire(run, true)
    }

    fn is_held(&self, run: &RunId, _: &Path) -> bool {
        let statement = "SELECT NOT pg_try_advisory_xact_lock_shared(orchestra.lock_of(id, owner)) FROM orchestra.runs WHERE id = $1";
        let is_ours = lock(&self.0).held.contains_key(run);
        is_ours
            || matches!(
                self.query(statement, &[(&run.0, Type::TEXT)]).and_then(first_value),
                Ok(Some(true))
            )
    }

    fn send(&self, run: &RunId, signal: &str) -> Result<()> {
        let values: Parameters = &[(&run.0, Type::TEXT), (&signal, Type::TEXT)];
        // Never retried, because an agent could receive the same message twice.
        lock(&self.0)
            .query(
                "INSERT INTO orchestra.letters (run, body) VALUES ($1, $2)",
                values,
                Duration::ZERO,
            )
            .map(drop)
    }

    fn drain_signals(&self, run: &RunId) -> Result<Vec<String>> {
        let mut session = lock(&self.0);
        let owner = session.held.get(run).copied();
        let statement = "WITH own AS (SELECT FROM orchestra.runs WHERE id = $1 AND owner = $2),
            taken AS (DELETE FROM orchestra.letters WHERE run = $1 AND EXISTS (SELECT FROM own) RETURNING id, body)
            SELECT ARRAY(SELECT body FROM taken ORDER BY id) FROM own";
        match session.try_once(statement, &[(&run.0, Type::TEXT), (&owner, Type::INT8)]) {
            Ok(rows) => first_value(rows)?.ok_or(StoreError::Fenced),
            Err(QueryError::Permanent(error)) => Err(error),
            // Ignore an outage here: running steps need no server until they end.
            Err(QueryError::Transient(_)) => Ok(Vec::new()),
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

    /// Compacts one run per statement, because appends wait for each statement.
    fn compact(&self, _: bool) -> Result<()> {
        while first_value(self.query("SELECT orchestra.compact_one()", &[])?)? == Some(true) {}
        Ok(())
    }

    /// PostgreSQL checks its own pages, so there is nothing to report.
    fn damage(&self) -> Result<Option<String>> {
        Ok(None)
    }
}
