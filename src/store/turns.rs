//! Appending to a run, and reading it back.

use rusqlite::{OptionalExtension, Row, Transaction, TransactionBehavior, params};
use serde_json::Value;

use super::{Store, StoreError};
use crate::model::{Event, RunId, Timestamp, Turn};
use crate::view::Summary;

/// Of every turn type, so far.
const VERSION: i64 = 1;

/// The latest turn that a reader or writer knows of. The default is before the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Head {
    id: Option<i64>,
    pub number: u64,
    /// It is another run's, and the next append makes a fork.
    is_shared: bool,
}

impl Head {
    pub fn shared(self) -> Self {
        Self { is_shared: true, ..self }
    }

    pub fn is_of_a_run(self) -> bool {
        self.id.is_some() && !self.is_shared
    }
}

impl Store {
    /// Adds turns in one synced transaction. The first append makes the run.
    pub fn append(
        &self,
        run: &RunId,
        project: &str,
        from: Head,
        turns: &[Turn],
        summary: &Summary,
    ) -> Result<Head, StoreError> {
        let db = Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        let mut head = from;
        // `cleanup` may have taken it since it was read.
        if from.is_shared && !db.prepare("SELECT 1 FROM turns WHERE id = ?")?.exists([from.id])? {
            return Err(StoreError::Overtaken);
        }
        for turn in turns {
            let mut payload = serde_json::to_value(&turn.event)?;
            let kind = payload.as_object_mut().and_then(|fields| fields.shift_remove("type"));
            let payload = self.blobs.encode(&db, payload)?;
            let (kind, number) = (kind.as_ref().and_then(Value::as_str), turn.number as i64);
            let id = db
                .prepare_cached("INSERT INTO turns (parent, number, type, version, time, payload) VALUES (?, ?, ?, ?, ?, ?)")?
                .insert(params![head.id, number, kind, VERSION, turn.time.0, payload])?;
            head = Head { id: Some(id), number: turn.number, is_shared: false };
        }
        let summary = serde_json::to_string(summary)?;
        let changed = match from.id.filter(|_| !from.is_shared) {
            None => db
                .prepare_cached(
                    "INSERT INTO runs (id, project, head, summary) VALUES (?, ?, ?, ?)",
                )?
                .execute(params![run.0, project, head.id, summary])?,
            // The lock keeps other writers out; this holds even if its file was deleted.
            Some(old) => db
                .prepare_cached("UPDATE runs SET head = ?, summary = ? WHERE id = ? AND head = ?")?
                .execute(params![head.id, summary, run.0, old])?,
        };
        if changed != 1 {
            return Err(StoreError::Overtaken);
        }
        db.commit()?;
        Ok(head)
    }

    /// Visits the turns that follow `after`, oldest first, holding one at a time.
    pub fn read(
        &self,
        run: &RunId,
        after: Head,
        visit: impl FnMut(Turn),
    ) -> Result<Head, StoreError> {
        self.read_some(run, after, usize::MAX, visit)
    }

    pub fn read_some(
        &self,
        run: &RunId,
        after: Head,
        most: usize,
        mut visit: impl FnMut(Turn),
    ) -> Result<Head, StoreError> {
        let _one_view = self.connection.unchecked_transaction()?;
        let mut latest = after;
        for head in self.heads(run, after)?.into_iter().take(most) {
            visit(self.turn_at(head)?);
            latest = head;
        }
        Ok(latest)
    }

    /// The place of each turn that follows `after`, oldest first.
    pub fn heads(&self, run: &RunId, after: Head) -> Result<Vec<Head>, StoreError> {
        let db = &self.connection;
        let mut newest = db.prepare_cached("SELECT head FROM runs WHERE id = ?")?;
        let mut parent_of = db.prepare_cached("SELECT parent FROM turns WHERE id = ?")?;
        let (mut ids, mut next) = (Vec::new(), Some(newest.query_row([&run.0], |row| row.get(0))?));
        while let Some(id) = next.filter(|_| next != after.id) {
            ids.push(id);
            let parent =
                parent_of.query_row([id], |row| row.get::<_, Option<i64>>(0)).optional()?;
            // A parent is always older, which also rules out a cycle.
            next = (parent.filter(|parent| parent.is_none_or(|parent| parent < id)))
                .ok_or_else(|| StoreError::Damaged("a turn is missing".to_owned()))?;
        }
        let numbered = ids.into_iter().rev().zip(after.number + 1..);
        Ok(numbered.map(|(id, number)| Head { id: Some(id), number, is_shared: false }).collect())
    }

    pub fn turn_at(&self, head: Head) -> Result<Turn, StoreError> {
        self.connection
            .prepare_cached("SELECT number, type, version, time, payload FROM turns WHERE id = ?")?
            .query_row([head.id], |row| Ok(self.turn(row, head.number)))?
    }

    fn turn(&self, row: &Row, number: u64) -> Result<Turn, StoreError> {
        let damaged =
            |why: &dyn std::fmt::Display| StoreError::Damaged(format!("turn {number}: {why}"));
        if row.get::<_, i64>(0)? != number as i64 {
            return Err(damaged(&"it is out of order"));
        }
        if row.get::<_, i64>(2)? > VERSION {
            return Err(StoreError::Newer(format!("turn {number} of this run")));
        }
        let bytes = row.get_ref(4)?.as_blob().map_err(|why| damaged(&why))?;
        let Value::Object(mut fields) = self.blobs.decode(&self.connection, bytes)? else {
            return Err(damaged(&"its payload has no fields"));
        };
        fields.insert("type".to_owned(), row.get::<_, String>(1)?.into());
        let event: Event = serde_json::from_value(fields.into()).map_err(|why| damaged(&why))?;
        Ok(Turn { number, time: Timestamp(row.get(3)?), event })
    }
}
