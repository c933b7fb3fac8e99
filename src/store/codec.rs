//! Payloads: MessagePack maps with named fields. A long string is kept once, as a compressed blob,
//! and stands in the payload as an extension value that holds its BLAKE3 hash.

use std::cell::RefCell;
use std::collections::HashSet;

use rmpv::ValueRef as Packed;
use rusqlite::{Connection, OptionalExtension, params};
use serde_json::{Map, Value};
use zstd::bulk::{Compressor, Decompressor};

use super::StoreError;

const BLOB_EXTENSION: i8 = 1;
const SMALLEST_BLOB: usize = 1024;

/// Holds the compression contexts, which cost more to make than to use.
#[derive(Default)]
pub(super) struct Blobs {
    compressor: RefCell<Compressor<'static>>,
    decompressor: RefCell<Decompressor<'static>>,
}

fn damaged(what: impl std::fmt::Display) -> StoreError {
    StoreError::Damaged(what.to_string())
}

/// Adds the hashes that a payload names. False if it cannot be read.
pub(super) fn blobs_in(mut bytes: &[u8], hashes: &mut HashSet<Vec<u8>>) -> bool {
    let Ok(payload) = rmpv::decode::read_value_ref(&mut bytes) else { return false };
    let mut waiting = vec![payload];
    while let Some(value) = waiting.pop() {
        match value {
            Packed::Ext(BLOB_EXTENSION, hash) => _ = hashes.insert(hash.to_vec()),
            Packed::Array(items) => waiting.extend(items),
            Packed::Map(fields) => waiting.extend(fields.into_iter().map(|(_, field)| field)),
            _ => {}
        }
    }
    true
}

impl Blobs {
    pub fn encode(&self, db: &Connection, value: Value) -> Result<Vec<u8>, StoreError> {
        let mut bytes = Vec::new();
        rmpv::encode::write_value(&mut bytes, &self.pack(db, value)?).map_err(damaged)?;
        Ok(bytes)
    }

    pub fn decode(&self, db: &Connection, mut bytes: &[u8]) -> Result<Value, StoreError> {
        self.unpack(db, rmpv::decode::read_value_ref(&mut bytes).map_err(damaged)?)
    }

    fn pack(&self, db: &Connection, value: Value) -> Result<rmpv::Value, StoreError> {
        Ok(match value {
            Value::Null => rmpv::Value::Nil,
            Value::Bool(flag) => flag.into(),
            Value::Number(number) => (number.as_u64().map(rmpv::Value::from))
                .or_else(|| number.as_i64().map(rmpv::Value::from))
                .unwrap_or_else(|| number.as_f64().unwrap_or_default().into()),
            Value::String(text) if text.len() < SMALLEST_BLOB => text.into(),
            Value::String(text) => rmpv::Value::Ext(BLOB_EXTENSION, self.put(db, text.as_bytes())?),
            Value::Array(items) => rmpv::Value::Array(
                items.into_iter().map(|item| self.pack(db, item)).collect::<Result<_, _>>()?,
            ),
            Value::Object(fields) => {
                let fields = fields
                    .into_iter()
                    .map(|(name, field)| Ok((name.into(), self.pack(db, field)?)));
                rmpv::Value::Map(fields.collect::<Result<_, StoreError>>()?)
            }
        })
    }

    fn unpack(&self, db: &Connection, packed: Packed) -> Result<Value, StoreError> {
        let text = |packed| match packed {
            Packed::String(text) => {
                text.into_string().ok_or_else(|| damaged("a string is not UTF-8"))
            }
            _ => Err(damaged("a value is of an unknown kind")),
        };
        Ok(match packed {
            Packed::Nil => Value::Null,
            Packed::Boolean(flag) => flag.into(),
            Packed::Integer(number) => {
                number.as_u64().map_or_else(|| number.as_i64().into(), Value::from)
            }
            Packed::F64(number) => number.into(),
            Packed::Ext(BLOB_EXTENSION, hash) => self.get(db, hash)?.into(),
            Packed::Array(items) => {
                items.into_iter().map(|item| self.unpack(db, item)).collect::<Result<_, _>>()?
            }
            Packed::Map(fields) => {
                let fields = fields
                    .into_iter()
                    .map(|(name, field)| Ok((text(name)?, self.unpack(db, field)?)));
                fields.collect::<Result<Map<_, _>, StoreError>>()?.into()
            }
            other => text(other)?.into(),
        })
    }

    fn put(&self, db: &Connection, bytes: &[u8]) -> Result<Vec<u8>, StoreError> {
        let hash = blake3::hash(bytes).as_bytes().to_vec();
        if !db.prepare_cached("SELECT 1 FROM blobs WHERE hash = ?")?.exists([&hash])? {
            let data = self.compressor.borrow_mut().compress(bytes).map_err(damaged)?;
            db.prepare_cached("INSERT INTO blobs (hash, size, data) VALUES (?, ?, ?)")?
                .execute(params![hash, bytes.len() as i64, data])?;
        }
        Ok(hash)
    }

    fn get(&self, db: &Connection, hash: &[u8]) -> Result<String, StoreError> {
        let mut statement = db.prepare_cached("SELECT size, data FROM blobs WHERE hash = ?")?;
        let row = statement
            .query_row([hash], |row| Ok((row.get::<_, u32>(0)?, row.get::<_, Vec<u8>>(1)?)));
        let (size, data) = row.optional()?.ok_or_else(|| damaged("a blob is missing"))?;
        let bytes =
            self.decompressor.borrow_mut().decompress(&data, size as usize).map_err(damaged)?;
        if blake3::hash(&bytes).as_bytes() != hash {
            return Err(damaged("a blob does not match its hash"));
        }
        String::from_utf8(bytes).map_err(damaged)
    }
}
