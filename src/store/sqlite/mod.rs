//! The store in a local SQLite file.

mod lock;
mod removal;
mod schema;

use std::path::Path;

use rusqlite::{Connection, OptionalExtension, Params, Transaction, TransactionBehavior, params};

use super::StoreError;
use super::database::{
    Append, Blob, Database, Hash, Result, Row, RunFilter, RunLock, RunRow, missing_record,
};
use crate::model::RunId;

pub(super) const FILE_NAME: &str = "store.db";

pub(super) struct Sqlite(Connection);

impl Sqlite {
    pub fn open(home: &Path) -> Result<Self> {
        schema::open(&home.join(FILE_NAME)).map(Self)
    }

    fn execute(&self, statement: &str, values: impl Params) -> Result<usize> {
        Ok(self.0.prepare_cached(statement)?.execute(values)?)
    }

    /// Reads in one transaction. Otherwise each statement would lock and unlock the file.
    fn in_read_transaction<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        let _transaction = self.0.unchecked_transaction()?;
        read()
    }

    fn query_runs(&self, clauses: &str, values: impl Params) -> Result<Vec<RunRow>> {
        let mut statement =
            self.0.prepare_cached(&format!("SELECT id, project, summary FROM runs {clauses}"))?;
        let rows = statement.query_map(values, |row| {
            Ok(RunRow {
                id: row.get(0)?,
                project: row.get(1).unwrap_or_default(),
                summary: row.get(2).ok(),
            })
        })?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }
}

impl Database for Sqlite {
    fn append(
        &self,
        &Append { run, project, parent, rows, blobs, summary }: &Append,
    ) -> Result<i64> {
        let db = Transaction::new_unchecked(&self.0, TransactionBehavior::Immediate)?;
        // `cleanup` may have removed the record that a fork starts from since the fork read it.
        let is_new_fork = project.is_some() && parent.is_some();
        if is_new_fork && !db.prepare("SELECT 1 FROM turns WHERE id = ?")?.exists([parent])? {
            return Err(StoreError::Fenced);
        }
        for Blob { hash, size, data } in blobs {
            // Overwrite a damaged copy of the blob, so that the damage does not spread to this run.
            self.execute(
                "INSERT INTO blobs (hash, size, data) VALUES (?1, ?2, ?3) ON CONFLICT (hash) \
                 DO UPDATE SET size = ?2, data = ?3 WHERE size != ?2 OR data != ?3",
                params![hash, size, data],
            )?;
        }
        let mut head = parent;
        let mut insert = db.prepare_cached(
            "INSERT INTO turns (parent, number, type, version, time, payload) \
             VALUES (?, ?, ?, ?, ?, ?)",
        )?;
        for Row { number, kind, version, time, payload } in rows {
            head = Some(insert.insert(params![head, number, kind, version, time, payload])?);
        }
        drop(insert);
        let changed = match project {
            Some(project) => self.execute(
                "INSERT INTO runs (id, project, head, summary) VALUES (?, ?, ?, ?)",
                params![run.0, project, head, summary],
            )?,
            // Comparing the head fences a second writer even if the lock file was deleted.
            None => self.execute(
                "UPDATE runs SET head = ?, summary = ? WHERE id = ? AND head = ?",
                params![head, summary, run.0, parent],
            )?,
        };
        let (Some(head), 1) = (head, changed) else { return Err(StoreError::Fenced) };
        db.commit()?;
        Ok(head)
    }

    fn chain(&self, run: &RunId, after: Option<i64>) -> Result<Vec<i64>> {
        self.in_read_transaction(|| {
            let mut newest = self.0.prepare_cached("SELECT head FROM runs WHERE id = ?")?;
            let mut scan_backwards = self
                .0
                .prepare_cached("SELECT id, parent FROM turns WHERE id <= ? ORDER BY id DESC")?;
            let (mut ids, mut next) =
                (Vec::new(), Some(newest.query_row([&run.0], |row| row.get(0))?));
            while let Some(start) = next
                && next != after
            {
                // A run's records mostly have consecutive ids, and one scan is much faster than a
                // lookup for each.
                let (mut rows, mut id) = (scan_backwards.query([start])?, start);
                while next == Some(id) && next != after {
                    let row = rows
                        .next()?
                        .filter(|row| row.get(0) == Ok(id))
                        .ok_or_else(missing_record)?;
                    // A parent always has a lower id than its child. Requiring that also rules out
                    // a cycle.
                    next = match row.get::<_, Option<i64>>(1) {
                        Ok(parent) if parent.is_none_or(|parent| parent < id) => parent,
                        _ => return Err(missing_record()),
                    };
                    ids.push(id);
                    id -= 1;
                }
            }
            ids.reverse();
            Ok(ids)
        })
    }

    fn rows(&self, ids: &[i64]) -> Result<Vec<Row>> {
        self.in_read_transaction(|| {
            let mut between = self.0.prepare_cached(
                "SELECT number, type, version, time, payload FROM turns \
                 WHERE id BETWEEN ? AND ? ORDER BY id",
            )?;
            let mut all = Vec::with_capacity(ids.len());
            for id_range in ids.chunk_by(|a, b| a + 1 == *b) {
                let mut rows = between.query([id_range.first(), id_range.last()])?;
                while let Some(row) = rows.next()? {
                    let read = || {
                        Ok(Row {
                            number: row.get(0)?,
                            kind: row.get(1)?,
                            version: row.get(2)?,
                            time: row.get(3)?,
                            payload: row.get(4)?,
                        })
                    };
                    let damaged = |why: rusqlite::Error| StoreError::Damaged(why.to_string());
                    all.push(read().map_err(damaged)?);
                }
            }
            Ok(all)
        })
    }

    fn blobs(&self, hashes: &[Hash]) -> Result<Vec<Blob>> {
        self.in_read_transaction(|| {
            let mut find = self.0.prepare_cached("SELECT size, data FROM blobs WHERE hash = ?")?;
            let found = hashes.iter().filter_map(|&hash| {
                find.query_row([hash], |row| {
                    Ok(Blob { hash, size: row.get(0)?, data: row.get(1)? })
                })
                .optional()
                .transpose()
            });
            Ok(found.collect::<rusqlite::Result<_>>()?)
        })
    }

    fn list(&self, filter: RunFilter) -> Result<Vec<RunRow>> {
        let sql_limit = |limit: Option<u32>| limit.map_or(-1, i64::from);
        match filter {
            RunFilter::Newest { project: Some(project), limit } => self.query_runs(
                "WHERE project = ? ORDER BY position DESC LIMIT ?",
                params![project, sql_limit(limit)],
            ),
            RunFilter::Newest { project: None, limit } => {
                self.query_runs("ORDER BY position DESC LIMIT ?", [sql_limit(limit)])
            }
            RunFilter::StartingWith(prefix) => {
                self.query_runs("WHERE id >= ?1 AND id < ?1 || '~' ORDER BY id LIMIT 5", [prefix])
            }
        }
    }

    fn try_lock(&self, _: &RunId, folder: &Path) -> Result<Option<RunLock>> {
        Ok(lock::try_lock(folder)?.map(|file| RunLock(Box::new(file))))
    }

    fn is_held(&self, _: &RunId, folder: &Path) -> bool {
        lock::is_held(folder)
    }

    fn send(&self, run: &RunId, signal: &str) -> Result<()> {
        self.execute("INSERT INTO letters (run, body) VALUES (?, ?)", [&run.0, signal]).map(drop)
    }

    fn drain_signals(&self, run: &RunId) -> Result<Vec<String>> {
        if !self.0.prepare_cached("SELECT 1 FROM letters WHERE run = ?")?.exists([&run.0])? {
            return Ok(Vec::new());
        }
        let mut take = self.0.prepare("DELETE FROM letters WHERE run = ? RETURNING body")?;
        Ok(take.query_map([&run.0], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
    }

    fn remove(&self, run: &RunId) -> Result<()> {
        self.execute("DELETE FROM runs WHERE id = ?", [&run.0])?;
        self.execute("DELETE FROM letters WHERE run = ?", [&run.0]).map(drop)
    }

    fn compact(&self, is_idle: bool) -> Result<()> {
        removal::compact(&self.0)?;
        // `VACUUM` only shrinks the file. If it is skipped or fails, SQLite still reuses the freed
        // pages.
        if is_idle {
            let _ = self.0.execute_batch("VACUUM");
        }
        Ok(())
    }

    fn damage(&self) -> Result<Option<String>> {
        let result: String = self.0.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        Ok(Some(result).filter(|it| it != "ok"))
    }
}

#[cfg(test)]
mod tests {
    use rusqlite::OptionalExtension;

    use super::Sqlite;
    use crate::store::contract::{Fixture, contract_tests};
    use crate::store::{Store, StoreError};

    impl Fixture for tempfile::TempDir {
        fn open(&self) -> Result<Store, StoreError> {
            Store::open(self.path(), None)
        }

        fn sql(&self, statement: &str) -> Result<Option<i64>, String> {
            let row =
                Sqlite::open(self.path()).unwrap().0.query_row(statement, [], |row| row.get(0));
            row.optional().map_err(|error| error.to_string())
        }

        fn payload(&self) -> Vec<u8> {
            Sqlite::open(self.path())
                .unwrap()
                .0
                .query_row("SELECT payload FROM turns", [], |row| row.get(0))
                .unwrap()
        }

        fn make_newer(&self) {
            self.sql("PRAGMA user_version = 99").unwrap();
        }
    }

    contract_tests!(tempfile::tempdir().unwrap());

    #[test]
    fn every_commit_is_synced() {
        const FULL: i64 = 2;
        let home = tempfile::tempdir().unwrap();
        assert_eq!(home.sql("PRAGMA synchronous"), Ok(Some(FULL)));
        assert_eq!(home.sql("SELECT journal_mode = 'wal' FROM pragma_journal_mode"), Ok(Some(1)));
    }
}
