//! Reads a payload straight into its type, with each blob's text in the place of its hash. It makes no
//! tree of values first, so that a long run opens quickly.

use std::collections::HashMap;

use rmp::Marker;
use serde::de::value::{BorrowedStrDeserializer, Error, MapAccessDeserializer};
use serde::de::{self, DeserializeSeed, Error as _, Visitor};

use super::codec::BLOB_EXTENSION;
use super::database::Hash;

type Result<T> = std::result::Result<T, Error>;

/// Only damage goes deeper, and it must not overflow the stack.
const DEEPEST: usize = 1024;

pub(super) struct Unpacker<'a> {
    bytes: &'a [u8],
    texts: &'a HashMap<Hash, String>,
    /// One more field of the outermost map, under the name `type`.
    kind: Option<&'a str>,
    depth: usize,
}

/// What is left of a list or a map.
struct Entries<'a, 'b> {
    of: &'b mut Unpacker<'a>,
    left: usize,
    kind: Option<&'a str>,
}

impl<'a> Unpacker<'a> {
    pub fn new(bytes: &'a [u8], texts: &'a HashMap<Hash, String>, kind: Option<&'a str>) -> Self {
        Self { bytes, texts, kind, depth: 0 }
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.bytes.split_off(..length).ok_or_else(|| Error::custom("its payload is cut short"))
    }

    /// Big-endian, of so many bytes.
    fn number(&mut self, length: usize) -> Result<u64> {
        Ok(self.take(length)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn text<V: Visitor<'a>>(&mut self, length: u64, visitor: V) -> Result<V::Value> {
        visitor
            .visit_borrowed_str(str::from_utf8(self.take(length as usize)?).map_err(Error::custom)?)
    }

    fn entries<V: Visitor<'a>>(
        &mut self,
        count: u64,
        is_a_map: bool,
        visitor: V,
    ) -> Result<V::Value> {
        if self.depth == DEEPEST {
            return Err(Error::custom("its payload is nested too deeply"));
        }
        self.depth += 1;
        let mut entries = Entries { kind: self.kind.take(), left: count as usize, of: self };
        let value = if is_a_map {
            visitor.visit_map(&mut entries)
        } else {
            visitor.visit_seq(&mut entries)
        }?;
        if entries.left > 0 {
            return Err(Error::custom("a list in its payload is too long"));
        }
        self.depth -= 1;
        Ok(value)
    }

    fn next_marker(&self) -> Option<Marker> {
        self.bytes.first().copied().map(Marker::from_u8)
    }
}

impl<'a> de::Deserializer<'a> for &mut Unpacker<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        use Marker::*;
        let marker = Marker::from_u8(self.number(1)? as u8);
        // The marker's own number, or that of the bytes after it.
        let number = match marker {
            FixPos(it) | FixStr(it) | FixArray(it) | FixMap(it) => it.into(),
            U8 | I8 | Str8 | Ext8 => self.number(1)?,
            U16 | I16 | Str16 | Array16 | Map16 => self.number(2)?,
            U32 | I32 | Str32 | Array32 | Map32 => self.number(4)?,
            U64 | I64 | F64 => self.number(8)?,
            _ => 0,
        };
        match marker {
            Null => visitor.visit_unit(),
            True | False => visitor.visit_bool(marker == True),
            FixPos(_) | U8 | U16 | U32 | U64 => visitor.visit_u64(number),
            FixNeg(it) => visitor.visit_i64(it.into()),
            I8 => visitor.visit_i64((number as i8).into()),
            I16 => visitor.visit_i64((number as i16).into()),
            I32 => visitor.visit_i64((number as i32).into()),
            I64 => visitor.visit_i64(number as i64),
            F64 => visitor.visit_f64(f64::from_bits(number)),
            FixStr(_) | Str8 | Str16 | Str32 => self.text(number, visitor),
            FixArray(_) | Array16 | Array32 => self.entries(number, false, visitor),
            FixMap(_) | Map16 | Map32 => self.entries(number, true, visitor),
            Ext8 if self.number(1)? == BLOB_EXTENSION as u64 => {
                match self.texts.get(self.take(number as usize)?) {
                    Some(text) => visitor.visit_borrowed_str(text),
                    None => Err(Error::custom("a blob is missing, or does not match its hash")),
                }
            }
            _ => Err(Error::custom("a value is of an unknown kind")),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match self.next_marker() {
            Some(Marker::Null) => self.take(1).and_then(|_| visitor.visit_none()),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    /// As in JSON: a name, or a map of one entry.
    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        if self.next_marker() == Some(Marker::FixMap(1)) {
            self.take(1)?;
            return visitor.visit_enum(MapAccessDeserializer::new(Entries {
                of: self,
                left: 1,
                kind: None,
            }));
        }
        visitor.visit_enum(BorrowedStrDeserializer::new(de::Deserialize::deserialize(self)?))
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct seq
        tuple tuple_struct map struct identifier ignored_any
    }
}

impl<'a> de::SeqAccess<'a> for Entries<'a, '_> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'a>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(&mut *self.of).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}

impl<'a> de::MapAccess<'a> for Entries<'a, '_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'a>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        match self.kind {
            Some(_) => seed.deserialize(BorrowedStrDeserializer::new("type")).map(Some),
            None => de::SeqAccess::next_element_seed(self, seed),
        }
    }

    fn next_value_seed<V: DeserializeSeed<'a>>(&mut self, seed: V) -> Result<V::Value> {
        match self.kind.take() {
            Some(kind) => seed.deserialize(BorrowedStrDeserializer::new(kind)),
            None => seed.deserialize(&mut *self.of),
        }
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}
