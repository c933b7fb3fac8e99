//! Direct access to a project's SQLite store.

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use super::Project;

impl Project {
    /// Calls `edit` for each value in each record of the store, outer values first.
    pub fn edit_log(&self, edit: impl Fn(&mut rmpv::Value)) {
        fn visit(value: &mut rmpv::Value, edit: &dyn Fn(&mut rmpv::Value)) {
            edit(value);
            match value {
                rmpv::Value::Array(items) => items.iter_mut().for_each(|it| visit(it, edit)),
                rmpv::Value::Map(fields) => fields.iter_mut().for_each(|it| visit(&mut it.1, edit)),
                _ => {}
            }
        }
        let store = Connection::open(self.home().join("store.db")).unwrap();
        store.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false).unwrap();
        let mut query = store.prepare("SELECT id, payload FROM turns").unwrap();
        let rows = query.query_map([], |row| Ok((row.get(0)?, row.get(1)?))).unwrap();
        for (id, payload) in rows.map(Result::unwrap).collect::<Vec<(i64, Vec<u8>)>>() {
            let mut value = rmpv::decode::read_value(&mut &payload[..]).unwrap();
            visit(&mut value, &edit);
            let mut edited = Vec::new();
            rmpv::encode::write_value(&mut edited, &value).unwrap();
            store.execute("UPDATE turns SET payload = ? WHERE id = ?", (edited, id)).unwrap();
        }
    }

    /// Runs SQL on the store.
    pub fn in_store(&self, sql: &str) {
        Connection::open(self.home().join("store.db")).unwrap().execute_batch(sql).unwrap();
    }

    /// Blocks every write to the store until the connection is dropped. `None` if there is no store
    /// yet.
    pub fn block_store_writes(&self) -> Option<Connection> {
        let path = self.home().join("store.db");
        let store = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE).ok()?;
        // Skip the checkpoint on close, so that the next process finds the files as a kill left
        // them.
        store.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
        store.execute_batch("BEGIN IMMEDIATE").ok()?;
        Some(store)
    }
}
