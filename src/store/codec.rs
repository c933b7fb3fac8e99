//! Encodes events as MessagePack maps with named fields, and decodes them.
//!
//! A long string is stored once, as a compressed blob, and the payload holds a reference to it.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::marker::PhantomData;

use serde::de::{DeserializeOwned, Error as _};
use serde_json::Value;
use zstd::bulk::{Compressor, Decompressor};

use super::StoreError;
use super::blob_references::{self, BLOB_EXTENSION, DecodeResult};
use super::database::{Blob, Database, Hash, Result, Row};
use crate::model::{Event, EventRecord, Timestamp};

/// The format version of every event type.
const VERSION: i64 = 1;
/// A string of at least this size is stored as a blob.
const MIN_BLOB_BYTES: usize = 1024;

fn damaged(what: impl std::fmt::Display) -> StoreError {
    StoreError::Damaged(what.to_string())
}

/// Converts JSON to MessagePack. `pack_string` converts each string value.
pub(crate) fn pack<'a>(
    value: &'a Value,
    pack_string: &mut impl FnMut(&'a str) -> rmpv::Value,
) -> rmpv::Value {
    match value {
        Value::Null => rmpv::Value::Nil,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => (number.as_u64().map(rmpv::Value::from))
            .or_else(|| number.as_i64().map(rmpv::Value::from))
            .unwrap_or_else(|| number.as_f64().unwrap_or_default().into()),
        Value::String(string) => pack_string(string),
        Value::Array(items) => items.iter().map(|item| pack(item, pack_string)).collect(),
        Value::Object(fields) => rmpv::Value::Map(
            fields
                .iter()
                .map(|(name, field)| (name.as_str().into(), pack(field, pack_string)))
                .collect(),
        ),
    }
}

/// Encodes records as rows and blobs.
pub(super) struct RowEncoder {
    /// Reused, because a compression context costs more to create than to use.
    compressor: Compressor<'static>,
    /// The blobs that the database already has, which need not be sent again.
    pub stored_blobs: HashSet<Hash>,
}

impl Default for RowEncoder {
    fn default() -> Self {
        // Level 1 is the fastest, and a step waits for the compression.
        Self { compressor: Compressor::new(1).unwrap_or_default(), stored_blobs: HashSet::new() }
    }
}

impl RowEncoder {
    /// Returns the record's row, and adds the blobs that the database lacks to `blobs`.
    pub fn encode(&mut self, record: &EventRecord, blobs: &mut Vec<Blob>) -> Result<Row> {
        let mut fields = serde_json::to_value(&record.event)?;
        let kind = fields.as_object_mut().and_then(|fields| fields.shift_remove("type"));
        let mut new_texts = Vec::new();
        let packed = pack(&fields, &mut |text| {
            if text.len() < MIN_BLOB_BYTES {
                return text.into();
            }
            let hash = *blake3::hash(text.as_bytes()).as_bytes();
            if self.stored_blobs.insert(hash) {
                new_texts.push((hash, text));
            }
            rmpv::Value::Ext(BLOB_EXTENSION, hash.to_vec())
        });
        for (hash, text) in new_texts {
            let data = self.compressor.compress(text.as_bytes()).map_err(damaged)?;
            blobs.push(Blob { hash, size: text.len() as i64, data });
        }
        let mut payload = Vec::with_capacity(256);
        rmpv::encode::write_value(&mut payload, &packed).map_err(damaged)?;
        let kind = kind.as_ref().and_then(Value::as_str).unwrap_or_default().to_owned();
        Ok(Row { number: record.seq as i64, kind, version: VERSION, time: record.time.0, payload })
    }
}

/// Consecutive rows of one run, with the blobs that they refer to.
pub(super) struct Batch {
    /// The sequence number that the first row must have.
    first_seq: u64,
    rows: Vec<ScannedRow>,
    blobs: Vec<Blob>,
}

struct ScannedRow {
    row: Row,
    /// The blobs that the payload refers to, or why the payload is malformed.
    references: DecodeResult<Vec<Hash>>,
}

impl Batch {
    /// Fetches the blobs that these rows refer to.
    pub fn load(database: &dyn Database, first_seq: u64, rows: Vec<Row>) -> Result<Self> {
        let scan = |row: Row| ScannedRow { references: blob_references::find(&row.payload), row };
        let rows: Vec<_> = rows.into_iter().map(scan).collect();
        let hashes: HashSet<Hash> =
            rows.iter().flat_map(|row| &row.references).flatten().copied().collect();
        let blobs =
            if hashes.is_empty() { Vec::new() } else { database.blobs(&Vec::from_iter(hashes))? };
        Ok(Self { first_seq, rows, blobs })
    }

    /// Adds the decoded records to `records`, and stops with an error at the first damaged one.
    pub fn decode(self, records: &mut Vec<EventRecord>) -> Result<()> {
        let mut decompressor = Decompressor::default();
        let mut texts = HashMap::new();
        for blob in &self.blobs {
            if let Some(text) = verified_text(blob, &mut decompressor) {
                texts.insert(blob.hash, text);
            }
        }
        for (ScannedRow { row, references }, seq) in self.rows.into_iter().zip(self.first_seq..) {
            if row.version > VERSION {
                return Err(StoreError::Newer(format!("turn {seq} of this run")));
            }
            if row.number != seq as i64 {
                return Err(damaged(format!("turn {seq}: it is out of order")));
            }
            let event = references
                .and_then(|references| decode_event(&row, &references, &texts))
                .map_err(|why| damaged(format!("turn {seq}: {why}")))?;
            records.push(EventRecord { seq, time: Timestamp(row.time), event });
        }
        Ok(())
    }
}

/// Decompresses a blob. Returns `None` if the result does not match the blob's hash.
fn verified_text(blob: &Blob, decompressor: &mut Decompressor) -> Option<String> {
    let size = u32::try_from(blob.size).ok()?;
    let bytes = decompressor.decompress(&blob.data, size as usize).ok()?;
    if blake3::hash(&bytes) != blob.hash {
        return None;
    }
    String::from_utf8(bytes).ok()
}

fn decode_event(
    row: &Row,
    references: &[Hash],
    texts: &HashMap<Hash, String>,
) -> DecodeResult<Event> {
    let payload = match references {
        [] => Cow::Borrowed(row.payload.as_slice()),
        _ => Cow::Owned(blob_references::inline(&row.payload, texts)?),
    };
    // The most common events bypass `Event`, for which serde would first buffer all their fields.
    match row.kind.as_str() {
        "step_started" => decode(&payload).map(Event::StepStarted),
        "agent_turn" => decode(&payload).map(Event::AgentTurn),
        "step_ended" => decode(&payload).map(Event::StepEnded),
        kind => decode(&with_type_field(&payload, kind)?),
    }
}

fn decode<T: DeserializeOwned>(payload: &[u8]) -> DecodeResult<T> {
    blob_references::deserialize(payload, PhantomData)
}

/// An event's type is stored in its own column, but serde expects it as a field of the payload.
fn with_type_field(mut payload: &[u8], kind: &str) -> DecodeResult<Vec<u8>> {
    let field_count = rmp::decode::read_map_len(&mut payload)?;
    let mut tagged = Vec::with_capacity(payload.len() + kind.len() + 16);
    rmp::encode::write_map_len(&mut tagged, field_count.saturating_add(1))
        .and_then(|_| rmp::encode::write_str(&mut tagged, "type"))
        .and_then(|()| rmp::encode::write_str(&mut tagged, kind))
        .map_err(rmp_serde::decode::Error::custom)?;
    tagged.extend_from_slice(payload);
    Ok(tagged)
}
