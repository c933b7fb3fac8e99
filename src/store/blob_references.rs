//! Finds the blob references in a payload, and replaces them with the blobs' texts.
//!
//! A reference is a MessagePack extension value that holds the BLAKE3 hash of a long string.

use std::collections::HashMap;
use std::fmt;

use rmpv::ValueRef;
use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::database::Hash;

/// The MessagePack extension type of a blob reference.
pub(super) const BLOB_EXTENSION: i8 = 1;

/// Only a damaged payload nests deeper than this, and it must not overflow the stack.
const MAX_DEPTH: usize = 1024;

pub(super) type DecodeResult<T> = Result<T, rmp_serde::decode::Error>;

/// Deserializes a payload within the depth limit.
pub(super) fn deserialize<'a, S: DeserializeSeed<'a>>(
    payload: &'a [u8],
    seed: S,
) -> DecodeResult<S::Value> {
    // Events are written through JSON values, so they have their human-readable form.
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(payload).with_human_readable();
    // `rmp-serde` refuses the level that reaches its limit, and counts a reference as a level.
    deserializer.set_max_depth(MAX_DEPTH + 2);
    seed.deserialize(&mut deserializer)
}

/// Returns the hashes of the blobs that a payload refers to. Fails if the payload is malformed.
pub(super) fn find(payload: &[u8]) -> DecodeResult<Vec<Hash>> {
    let mut hashes = Vec::new();
    deserialize(payload, Collector(&mut hashes))?;
    Ok(hashes)
}

/// Returns a copy of the payload in which each reference is replaced with its blob's text.
pub(super) fn inline(mut payload: &[u8], texts: &HashMap<Hash, String>) -> DecodeResult<Vec<u8>> {
    // `rmpv` counts each level twice, and a string as three more.
    let mut value = rmpv::decode::read_value_ref_with_max_depth(&mut payload, 2 * MAX_DEPTH + 3)
        .map_err(rmp_serde::decode::Error::custom)?;
    replace_references(&mut value, texts)?;
    let mut inlined = Vec::new();
    rmpv::encode::write_value_ref(&mut inlined, &value)
        .map_err(rmp_serde::decode::Error::custom)?;
    Ok(inlined)
}

fn replace_references<'a>(
    value: &mut ValueRef<'a>,
    texts: &'a HashMap<Hash, String>,
) -> DecodeResult<()> {
    match value {
        ValueRef::Ext(_, hash) => {
            let Some(text) = texts.get(*hash) else {
                return Err(Error::custom("a blob is missing, or does not match its hash"));
            };
            *value = text.as_str().into();
        }
        ValueRef::Array(items) => {
            for item in items {
                replace_references(item, texts)?;
            }
        }
        ValueRef::Map(fields) => {
            for (_, field) in fields {
                replace_references(field, texts)?;
            }
        }
        _ => {}
    }
    Ok(())
}

/// Visits every value and keeps only the references. Every record is visited whenever a run is
/// opened, so this builds no tree of values.
struct Collector<'a>(&'a mut Vec<Hash>);

impl<'de> DeserializeSeed<'de> for Collector<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Collector<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value or a reference to a blob")
    }

    /// `rmp-serde` presents an extension value as a newtype around its type and its bytes.
    fn visit_newtype_struct<D: Deserializer<'de>>(self, extension: D) -> Result<(), D::Error> {
        let (extension_type, bytes) = <(i8, &[u8])>::deserialize(extension)?;
        let (BLOB_EXTENSION, Ok(hash)) = (extension_type, Hash::try_from(bytes)) else {
            return Err(Error::custom("a value is of an unknown kind"));
        };
        self.0.push(hash);
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Collector(self.0))?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while fields.next_key::<&str>()?.is_some() {
            fields.next_value_seed(Collector(self.0))?;
        }
        Ok(())
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E: Error>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E: Error>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E: Error>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E: Error>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_str<E: Error>(self, _: &str) -> Result<(), E> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ARRAY_OF_ONE: u8 = 0x91;

    /// A reference to the hash `[7; 32]`, inside `depth` arrays.
    fn nested_reference(depth: usize) -> Vec<u8> {
        [vec![ARRAY_OF_ONE; depth], vec![0xC7, 32, BLOB_EXTENSION as u8], vec![7; 32]].concat()
    }

    #[test]
    fn a_reference_is_found_and_inlined_down_to_the_depth_limit() {
        // The frames of an unoptimized build are too large for a test thread's stack.
        stacker::grow(64 << 20, || {
            let payload = nested_reference(MAX_DEPTH);
            assert_eq!(find(&payload).unwrap(), [[7; 32]]);
            let inlined = inline(&payload, &HashMap::from([([7; 32], "a".to_owned())])).unwrap();
            assert_eq!(inlined[MAX_DEPTH..], [0xA1, b'a']);
            assert!(find(&nested_reference(MAX_DEPTH + 1)).is_err());
            assert!(find(&nested_reference(1_000_000)).is_err());
        });
    }

    #[test]
    fn a_damaged_payload_is_an_error() {
        let damaged: [&[u8]; 6] = [
            &[],
            &[0xC1],
            // An array, a map and a string that each claim four billion entries.
            &[0xDD, 0xFF, 0xFF, 0xFF, 0xFF],
            &[0xDF, 0xFF, 0xFF, 0xFF, 0xFF],
            &[0xDB, 0xFF, 0xFF, 0xFF, 0xFF],
            // A reference whose hash is one byte long.
            &[0xD4, BLOB_EXTENSION as u8, 0],
        ];
        for payload in damaged {
            assert!(find(payload).is_err(), "{payload:?}");
        }
        assert!(inline(&nested_reference(1), &HashMap::new()).is_err());
    }
}
