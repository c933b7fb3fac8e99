//! Removes the records and blobs that no run needs.

use std::collections::HashSet;

use rusqlite::{Connection, Transaction, TransactionBehavior};

use crate::store::database::Hash;
use crate::store::{StoreError, blob_references};

/// Deletes the records that no run's head leads to. Records that a fork shares are kept.
const DELETE_UNREACHABLE: &str = "
    WITH RECURSIVE kept(id) AS (
        SELECT head FROM runs
        UNION SELECT parent FROM turns JOIN kept USING (id) WHERE parent IS NOT NULL
    )
    DELETE FROM turns WHERE id NOT IN kept";

/// Inserts a placeholder after the newest record is removed, so that its id is never reused: SQLite
/// gives a new row the highest id plus one, and a reader or a fork may still hold the old id. No
/// run leads to the placeholder, and its payload is MessagePack's nil.
const RESERVE_IDS: &str = "
    INSERT INTO turns (id, number, type, version, time, payload)
    SELECT ?1 + 1, 0, 'reserved', 0, 0, x'c0'
    WHERE ?1 > (SELECT coalesce(max(id), 0) FROM turns)";

pub(super) fn compact(connection: &Connection) -> Result<(), StoreError> {
    let db = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
    let newest: Option<i64> = db.query_row("SELECT max(id) FROM turns", [], |row| row.get(0))?;
    db.execute(DELETE_UNREACHABLE, [])?;
    db.execute(RESERVE_IDS, [newest])?;
    if let Some(used) = referenced_blobs(&db)? {
        let all: Vec<Vec<u8>> = db
            .prepare("SELECT hash FROM blobs")?
            .query_map([], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        for hash in all.iter().filter(|hash| !used.contains(hash.as_slice())) {
            db.prepare_cached("DELETE FROM blobs WHERE hash = ?")?.execute([hash])?;
        }
    }
    Ok(db.commit()?)
}

/// Returns `None` if a record is damaged, because that record may refer to any blob.
fn referenced_blobs(connection: &Connection) -> Result<Option<HashSet<Hash>>, StoreError> {
    let mut hashes = HashSet::new();
    let mut statement = connection.prepare("SELECT payload FROM turns")?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        let Ok(Ok(references)) = row.get_ref(0)?.as_blob().map(blob_references::find) else {
            return Ok(None);
        };
        hashes.extend(references);
    }
    Ok(Some(hashes))
}
