//! Removing runs, and then the turns and blobs that no other run needs.

use std::collections::HashSet;

use rusqlite::{Transaction, TransactionBehavior};

use super::{Store, StoreError, codec};
use crate::model::RunId;

/// A fork's head leads through the turns that it shares, so those stay.
const UNREACHED: &str = "
    WITH RECURSIVE kept(id) AS (
        SELECT head FROM runs
        UNION SELECT parent FROM turns JOIN kept USING (id) WHERE parent IS NOT NULL
    )
    DELETE FROM turns WHERE id NOT IN kept";

impl Store {
    /// The caller holds the run's lock. Its turns stay until [`Self::compact`].
    pub fn remove(&self, run: &RunId) -> Result<(), StoreError> {
        self.connection.execute("DELETE FROM runs WHERE id = ?", [&run.0])?;
        self.connection.execute("DELETE FROM letters WHERE run = ?", [&run.0])?;
        let folder = self.folder_of(run);
        std::fs::remove_dir_all(&folder).map_err(StoreError::at(&folder))
    }

    pub fn compact(&self) -> Result<(), StoreError> {
        let db = Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        db.execute(UNREACHED, [])?;
        let (mut used, mut are_all_read) = (HashSet::new(), true);
        db.prepare("SELECT payload FROM turns")?
            .query_map([], |row| {
                let bytes = row.get_ref(0)?.as_blob().ok();
                are_all_read &= bytes.is_some_and(|bytes| codec::blobs_in(bytes, &mut used));
                Ok(())
            })?
            .try_for_each(|row| row)?;
        // A damaged turn may name any of them.
        if are_all_read {
            let all: Vec<Vec<u8>> = db
                .prepare("SELECT hash FROM blobs")?
                .query_map([], |row| row.get(0))?
                .collect::<Result<_, _>>()?;
            for hash in all.iter().filter(|hash| !used.contains(*hash)) {
                db.prepare_cached("DELETE FROM blobs WHERE hash = ?")?.execute([hash])?;
            }
        }
        db.commit()?;
        // It would make a live run wait. Without it, SQLite still uses the freed pages again.
        if self.runs(None, None)?.iter().all(|run| !self.is_held(&run.id)) {
            let _ = self.connection.execute_batch("VACUUM");
        }
        Ok(())
    }
}
