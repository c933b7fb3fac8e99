//! The values that conditions and templates read.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, OnceLock};

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use serde::{Serialize, Serializer};
use serde_json::Value;

pub(crate) type Values = BTreeMap<String, Value>;

/// The context of a scope. The map is persistent, so a copy for a step costs the same however long
/// the run is.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Context(OrdMap<Arc<str>, Entry>);

#[derive(Clone, Debug)]
enum Entry {
    Value(Arc<Value>),
    /// A list that is assembled into one JSON value only when it is read.
    List(Arc<(Elements, OnceLock<Arc<Value>>)>),
}

type Elements = OrdMap<usize, Arc<Value>>;

impl Entry {
    fn value(&self) -> &Arc<Value> {
        match self {
            Self::Value(value) => value,
            Self::List(list) => list
                .1
                .get_or_init(|| Arc::new(list.0.values().map(|it| Value::clone(it)).collect())),
        }
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        matches!((self, other), (Self::List(a), Self::List(b)) if Arc::ptr_eq(a, b))
            || self.value() == other.value()
    }
}

impl Context {
    /// Looks up `a.b` as a key, and then as the field or element `b` of the key `a`.
    pub fn get(&self, key: &str) -> Option<&Value> {
        if let Some(value) = self.0.get(key) {
            return Some(value.value());
        }
        key.rmatch_indices('.').find_map(|(dot, _)| {
            let holder: &Value = self.0.get(&key[..dot])?.value();
            key[dot + 1..].split('.').try_fold(holder, |value, field| match value {
                Value::Array(items) => items.get(field.parse::<usize>().ok()?),
                _ => value.get(field),
            })
        })
    }

    /// The value as text. A missing key gives an empty string.
    pub fn text(&self, key: &str) -> Cow<'_, str> {
        self.get(key).map(value_text).unwrap_or_default()
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        let value = value.into();
        // Skip unchanged values: most keys that a step sets already have that value.
        let is_unchanged = |it: &Entry| matches!(it, Entry::Value(it) if !it.is_array() && !it.is_object() && **it == value);
        if !self.0.get(key).is_some_and(is_unchanged) {
            self.put(key, Entry::Value(Arc::new(value)));
        }
    }

    /// Sets a key to a list, in constant time.
    pub fn set_list(&mut self, key: &str, elements: Elements) {
        self.put(key, Entry::List(Arc::new((elements, OnceLock::new()))));
    }

    fn put(&mut self, key: &str, slot: Entry) {
        self.0.insert(key.into(), slot);
    }

    /// Like [`Self::replace`], but shares the value with other keys instead of copying it.
    pub fn share(&mut self, key: &str, value: Option<&Arc<Value>>) {
        match value {
            Some(value) => self.put(key, Entry::Value(value.clone())),
            None => self.remove(key),
        }
    }

    /// Sets the key, or clears it when there is no value.
    pub fn replace(&mut self, key: &str, value: Option<impl Into<Value>>) {
        match value {
            Some(value) => self.set(key, value),
            None => self.remove(key),
        }
    }

    fn remove(&mut self, key: &str) {
        // Removing copies shared tree nodes even when the key is absent.
        if self.0.contains_key(key) {
            self.0.remove(key);
        }
    }

    pub fn extend(&mut self, values: &Values) {
        for (key, value) in values {
            self.set(key, value.clone());
        }
    }

    /// Replaces `old` with `new` in every string value, at any depth.
    pub fn replace_text(&mut self, old: &str, new: &str) {
        let plain = old;
        let [old, new] = [old, new].map(|it| Value::from(it).to_string());
        let [old, new] = [&old, &new].map(|quoted| &quoted[1..quoted.len() - 1]);
        let may_hold = |(_, slot): &(Arc<str>, Entry)| match &**slot.value() {
            Value::String(text) => text.contains(plain),
            other => other.is_array() || other.is_object(),
        };
        for (key, value) in self.0.clone().into_iter().filter(may_hold) {
            let json = Some(value.value().to_string()).filter(|json| json.contains(old));
            if let Some(value) =
                json.and_then(|json| serde_json::from_str::<Value>(&json.replace(old, new)).ok())
            {
                self.set(&key, value);
            }
        }
    }

    /// Each key that differs from an earlier copy, with its value unless it was removed. The cost
    /// depends only on the number of differences, because the copies share everything else.
    pub fn changes_from<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = (&'a str, Option<&'a Arc<Value>>)> {
        earlier.0.diff(&self.0).map(|change| match change {
            DiffItem::Add(key, value) | DiffItem::Update { new: (key, value), .. } => {
                (&**key, Some(value.value()))
            }
            DiffItem::Remove(key, _) => (&**key, None),
        })
    }

    pub fn agrees_on(&self, key: &str, other: &Self) -> bool {
        self.0.get(key) == other.0.get(key)
    }

    /// The entries whose keys start with `prefix`, in order.
    pub fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a Value)> {
        self.0
            .range::<_, str>((Bound::Included(prefix), Bound::Unbounded))
            .take_while(move |(key, _)| key.starts_with(prefix))
            .map(|(key, value)| (&**key, &**value.value()))
    }
}

impl From<&Values> for Context {
    fn from(values: &Values) -> Self {
        let mut context = Self::default();
        context.extend(values);
        context
    }
}

impl Serialize for Context {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, slot)| (key, slot.value())))
    }
}

/// Formats a string as itself, null as an empty string, and anything else as JSON.
pub(crate) fn value_text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        Value::Null => "".into(),
        other => other.to_string().into(),
    }
}

/// Whether only the engine may set this key. Such keys report what happened, so a step must not
/// overwrite them.
pub(crate) fn is_engine_key(key: &str) -> bool {
    const TOOL: [&str; 4] = ["tool.output", "tool.stderr", "tool.exit_code", "tool.last_line"];
    const SINGLE: [&str; 15] = [
        "workspace.path",
        "workspace.branch",
        "workspace.base",
        "parallel.merge_conflicts",
        "parallel.results",
        "parallel.fail_count",
        "outcome",
        "preferred_label",
        "failure_reason",
        "failure_kind",
        "failure_class",
        "missing_paths",
        "current_node",
        "last_stage",
        "last_response",
    ];
    const FAMILIES: [&str; 7] =
        ["nodes.", "tools.", "human.gate.", "parallel.branch.", "internal.", "graph.", "inputs."];
    SINGLE.contains(&key)
        || TOOL.contains(&key)
        || FAMILIES.iter().any(|family| key.starts_with(family))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_dotted_name_is_a_key_before_it_is_a_field() {
        let mut context = Context::default();
        context.set("a", json!({"b": 1, "c": [{"d": "deep"}]}));
        context.set("a.b", 2);
        assert_eq!(context.text("a.b"), "2");
        assert_eq!(context.text("a.c.0.d"), "deep");
        assert_eq!(context.get("a.c.1"), None);
    }
}
