//! Removing the turns and blobs that no run needs.

use std::collections::HashSet;

use rusqlite::{Connection, Transaction, TransactionBehavior};

use crate::store::{StoreError, codec};

/// A fork's head leads through the turns that it shares, so those stay.
const UNREACHED: &str = "
    WITH RECURSIVE kept(id) AS (
        SELECT head FROM runs
        UNION SELECT parent FROM turns JOIN kept USING (id) WHERE parent IS NOT NULL
    )
    DELETE FROM turns WHERE id NOT IN kept";

pub(super) fn compact(connection: &Connection) -> Result<(), StoreError> {
    let db = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
    db.execute(UNREACHED, [])?;
    let (mut used, mut are_all_read) = (HashSet::new(), true);
    db.prepare("SELECT payload FROM turns")?
        .query_map([], |row| {
            let bytes = row.get_ref(0)?.as_blob().ok();
            are_all_read &= bytes.is_some_and(|mut bytes| {
                codec::blobs_in(bytes, &mut used);
                rmpv::decode::read_value_ref(&mut bytes).is_ok()
            });
            Ok(())
        })?
        .try_for_each(|row| row)?;
    // A damaged turn may name any of them.
    if are_all_read {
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
