//! Payloads: MessagePack maps with named fields. A long string is kept once, as a compressed blob,
//! and stands in the payload as an extension value that holds its BLAKE3 hash.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use serde_json::Value;
use zstd::bulk::{Compressor, Decompressor};

use super::StoreError;
use super::database::{Blob, Hash, Result, Row};
use super::unpacker::Unpacker;
use crate::model::{Event, Timestamp, Turn};

/// Of every turn type, so far.
const VERSION: i64 = 1;
pub(super) const BLOB_EXTENSION: i8 = 1;
const SMALLEST_BLOB: usize = 1024;

fn damaged(what: impl std::fmt::Display) -> StoreError {
    StoreError::Damaged(what.to_string())
}

/// JSON as MessagePack, with each string as `text` makes it.
pub(crate) fn pack<'a>(
    value: &'a Value,
    text: &mut impl FnMut(&'a str) -> rmpv::Value,
) -> rmpv::Value {
    match value {
        Value::Null => rmpv::Value::Nil,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => (number.as_u64().map(rmpv::Value::from))
            .or_else(|| number.as_i64().map(rmpv::Value::from))
            .unwrap_or_else(|| number.as_f64().unwrap_or_default().into()),
        Value::String(string) => text(string),
        Value::Array(items) => items.iter().map(|item| pack(item, text)).collect(),
        Value::Object(fields) => rmpv::Value::Map(
            fields.iter().map(|(name, it)| (name.as_str().into(), pack(it, text))).collect(),
        ),
    }
}

/// It keeps its compression context, which costs more to make than to use.
pub(super) struct Encoder {
    compressor: Compressor<'static>,
    /// Blobs that need not be sent again.
    pub known: HashSet<Hash>,
}

impl Default for Encoder {
    fn default() -> Self {
        // The quickest level, because a step waits for it.
        Self { compressor: Compressor::new(1).unwrap_or_default(), known: HashSet::new() }
    }
}

impl Encoder {
    pub fn encode(&mut self, turn: &Turn, blobs: &mut Vec<Blob>) -> Result<Row> {
        let mut fields = serde_json::to_value(&turn.event)?;
        let kind = fields.as_object_mut().and_then(|fields| fields.shift_remove("type"));
        let (mut payload, mut long) = (Vec::with_capacity(256), Vec::new());
        let packed = pack(&fields, &mut |text| {
            if text.len() < SMALLEST_BLOB {
                return text.into();
            }
            let hash = *blake3::hash(text.as_bytes()).as_bytes();
            long.extend(self.known.insert(hash).then_some((hash, text)));
            rmpv::Value::Ext(BLOB_EXTENSION, hash.to_vec())
        });
        for (hash, text) in long {
            let data = self.compressor.compress(text.as_bytes()).map_err(damaged)?;
            blobs.push(Blob { hash, size: text.len() as i64, data });
        }
        rmpv::encode::write_value(&mut payload, &packed).map_err(damaged)?;
        let kind = kind.as_ref().and_then(Value::as_str).unwrap_or_default().to_owned();
        Ok(Row { number: turn.number as i64, kind, version: VERSION, time: turn.time.0, payload })
    }
}

/// Adds the hashes that a payload names, without parsing it. A number may look like one, which does no harm.
pub(super) fn blobs_in(payload: &[u8], hashes: &mut HashSet<Hash>) {
    const MARK: [u8; 3] = [0xC7, size_of::<Hash>() as u8, BLOB_EXTENSION as u8];
    let marks =
        memchr::memchr_iter(MARK[0], payload).filter_map(|at| payload[at..].strip_prefix(&MARK));
    hashes.extend(marks.filter_map(|rest| rest.first_chunk().copied()));
}

/// Rows that follow one another, with the blobs that they name.
pub(super) struct Batch {
    /// The number that the first must have.
    pub first: u64,
    pub rows: Vec<Row>,
    pub blobs: Vec<Blob>,
}

impl Batch {
    /// Adds the turns up to the first that is damaged.
    pub fn decode(&self, turns: &mut Vec<Turn>) -> Result<()> {
        let mut decompressor = Decompressor::default();
        let texts = self
            .blobs
            .iter()
            .filter_map(|blob| Some((blob.hash, text_of(blob, &mut decompressor)?)));
        let texts: HashMap<_, _> = texts.collect();
        for (row, number) in self.rows.iter().zip(self.first..) {
            if row.version > VERSION {
                return Err(StoreError::Newer(format!("turn {number} of this run")));
            }
            let event = if row.number == number as i64 {
                event_of(row, &texts)
            } else {
                Err("it is out of order".to_owned())
            };
            let event = event.map_err(|why| damaged(format!("turn {number}: {why}")))?;
            turns.push(Turn { number, time: Timestamp(row.time), event });
        }
        Ok(())
    }
}

fn text_of(blob: &Blob, decompressor: &mut Decompressor) -> Option<String> {
    let bytes =
        decompressor.decompress(&blob.data, u32::try_from(blob.size).ok()? as usize).ok()?;
    (blake3::hash(&bytes) == blob.hash).then(|| String::from_utf8(bytes).ok())?
}

fn event_of(row: &Row, texts: &HashMap<Hash, String>) -> std::result::Result<Event, String> {
    let unpacker = |kind| Unpacker::new(&row.payload, texts, kind);
    // Serde would copy all the fields of the commonest before it looked at their type.
    let event = match row.kind.as_str() {
        "step_started" => Deserialize::deserialize(&mut unpacker(None)).map(Event::StepStarted),
        "agent_turn" => Deserialize::deserialize(&mut unpacker(None)).map(Event::AgentTurn),
        "step_ended" => Deserialize::deserialize(&mut unpacker(None)).map(Event::StepEnded),
        kind => Event::deserialize(&mut unpacker(Some(kind))),
    };
    event.map_err(|why| why.to_string())
}
