//! Shows the flat context to Jinja as nested values, without copying it.
//!
//! Jinja's strict modes refuse `nodes.x.response | default("")` when `nodes.x` is missing, and its
//! lenient ones let `x ~ "/"` pass as "/". So a missing name is an object of our own: it can be
//! tested, compared and followed further, and any other use of it fails the template by name.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use minijinja::value::{Enumerator, Object, ObjectRepr};
use minijinja::{Error, ErrorKind, Value};

use super::limits::{MAX_KEPT_NESTING, TOO_MUCH_WORK};
use super::mentions::Mentions;
use crate::lang::aliases;
use crate::model::{Context, text};

const MAX_OPEN_MISSES: usize = 32;
/// A loop can append to a missing name on each iteration.
const MAX_MISSING_NAME_BYTES: usize = 4096;

#[derive(Debug)]
pub(super) struct ContextView {
    context: Context,
    mentions: Mentions,
    placeholders: bool,
    misses: Mutex<Misses>,
}

#[derive(Debug, Default)]
struct Misses {
    /// The missing names that have not yet been tested or given a default.
    open: Vec<String>,
    /// The first missing name that was used as a value.
    used: Option<String>,
}

impl Misses {
    fn note(&mut self, path: &str) {
        // Errors report only the latest name, and a loop can look up millions.
        if self.open.len() == MAX_OPEN_MISSES {
            self.open.remove(0);
        }
        self.open.push(path.to_owned());
    }
}

impl ContextView {
    pub fn new(source: &str, context: &Context, placeholders: bool) -> Arc<Self> {
        let (context, mentions) = (context.clone(), Mentions::of(source));
        Arc::new(Self { context, mentions, placeholders, misses: Mutex::default() })
    }

    pub fn root(self: &Arc<Self>) -> Value {
        Value::from_object(KeyGroup { view: self.clone(), path: String::new() })
    }

    /// Returns the result of a render, or a message that names the undefined variable or other
    /// error.
    pub fn finish<T>(&self, result: Result<T, Error>) -> Result<T, String> {
        let misses = self.misses();
        let undefined = match &result {
            Ok(_) if self.placeholders => None,
            Ok(_) => misses.used.as_ref(),
            Err(error) if error.kind() == ErrorKind::OutOfFuel => {
                return Err(TOO_MUCH_WORK.to_owned());
            }
            Err(_) => misses.used.as_ref().or(misses.open.last()),
        };
        if let Some(name) = undefined {
            let near = text::did_you_mean(name, self.context.under("").map(|(key, _)| key));
            let hint = near.map(|hint| format!("; {hint}")).unwrap_or_default();
            return Err(format!("`{name}` is undefined{hint}"));
        }
        result.map_err(|error| match error.detail() {
            Some(detail) => format!("{}: {detail}", error.kind()),
            None => error.kind().to_string(),
        })
    }

    fn misses(&self) -> MutexGuard<'_, Misses> {
        self.misses.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lookup(self: &Arc<Self>, parent: &str, name: &str) -> Option<Value> {
        let path = joined(parent, name);
        let own = self.context.get(&aliases::context_key(&path));
        let is_key_group = || {
            let has_keys =
                || self.context.under(&aliases::context_key(&format!("{path}."))).next().is_some();
            match path.as_str() {
                // Without a dot after them, these are probably the names of inputs.
                "context" | "input" | "command" => self.mentions.is_followed(name),
                // Each dot in a key adds a level of nesting for code that traverses the value.
                _ => path.matches('.').count() < MAX_KEPT_NESTING && has_keys(),
            }
        };
        match own {
            // `pr` may be an input while `pr.url` is a key too.
            Some(value) if !(self.mentions.is_followed(name) && is_key_group()) => {
                Some(self.convert(&path, value))
            }
            _ => is_key_group().then(|| Value::from_object(KeyGroup { view: self.clone(), path })),
        }
    }

    fn convert(self: &Arc<Self>, path: &str, value: &serde_json::Value) -> Value {
        match value {
            serde_json::Value::Array(items) => {
                items.iter().map(|item| self.convert(path, item)).collect()
            }
            serde_json::Value::Object(fields) => {
                let fields = (fields.iter())
                    .map(|(name, field)| (name.clone(), self.convert(&joined(path, name), field)));
                let (view, path) = (self.clone(), path.to_owned());
                Value::from_object(JsonObject { fields: fields.collect(), view, path })
            }
            scalar => Value::from(minijinja::value::Serde(scalar)),
        }
    }

    /// The stand-in for `parent.name` when it does not exist.
    fn miss(self: &Arc<Self>, parent: &str, name: &str) -> Option<Value> {
        // Leave a called name to Jinja. Its functions, such as `namespace`, can share a name with
        // an input.
        if self.mentions.is_called(name) {
            return None;
        }
        let path = joined(parent, name);
        if path.len() > MAX_MISSING_NAME_BYTES {
            return None;
        }
        self.misses().note(&path);
        let stands_in = !self.mentions.needs_a_value(name);
        stands_in.then(|| Value::from_object(Missing { view: self.clone(), path }))
    }

    /// Like `miss`, but only for a written `map["key"]`. `"key" in map` makes the same lookup, and
    /// must find nothing.
    fn miss_item(self: &Arc<Self>, parent: &str, name: &str) -> Option<Value> {
        if self.mentions.is_subscript(name) { self.miss(parent, name) } else { None }
    }
}

fn joined(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") }
}

/// All the keys that start with `path` and a dot.
#[derive(Debug)]
struct KeyGroup {
    view: Arc<ContextView>,
    path: String,
}

impl Object for KeyGroup {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let (view, name) = (&self.view, key.as_str()?);
        view.lookup(&self.path, name).or_else(|| view.miss_item(&self.path, name))
    }

    fn get_value_by_str(self: &Arc<Self>, name: &str) -> Option<Value> {
        self.view.lookup(&self.path, name).or_else(|| self.view.miss(&self.path, name))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let prefix = aliases::context_key(&joined(&self.path, ""));
        let keys = self.view.context.under(&prefix).map(|(key, _)| &key[prefix.len()..]);
        let names: BTreeSet<_> = keys.filter_map(|k| k.split('.').next()).collect();
        Enumerator::Values(names.into_iter().map(Value::from).collect())
    }

    fn is_true(self: &Arc<Self>) -> bool {
        true
    }
}

/// A JSON object.
#[derive(Debug)]
struct JsonObject {
    view: Arc<ContextView>,
    path: String,
    fields: Vec<(String, Value)>,
}

impl JsonObject {
    fn field(&self, name: &str) -> Option<Value> {
        self.fields.iter().find(|(key, _)| key == name).map(|(_, value)| value.clone())
    }
}

impl Object for JsonObject {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let name = key.as_str()?;
        self.field(name).or_else(|| self.view.miss_item(&self.path, name))
    }

    fn get_value_by_str(self: &Arc<Self>, name: &str) -> Option<Value> {
        self.field(name).or_else(|| self.view.miss(&self.path, name))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.fields.iter().map(|(name, _)| Value::from(name.as_str())).collect())
    }
}

#[derive(Debug)]
struct Missing {
    view: Arc<ContextView>,
    path: String,
}

impl Missing {
    fn mark_handled(&self) {
        self.view.misses().open.retain(|path| *path != self.path);
    }

    fn mark_used(&self) {
        self.view.misses().used.get_or_insert_with(|| self.path.clone());
    }
}

impl Object for Missing {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.mark_handled();
        self.view.miss(&self.path, &key.to_string())
    }

    fn is_true(self: &Arc<Self>) -> bool {
        self.mark_handled();
        false
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.mark_used();
        write!(f, "<{}>", self.path)
    }
}

/// Turns a missing name into Jinja's own undefined value, for `default` and `is defined`.
pub(super) fn missing_to_undefined(value: &Value) -> Value {
    match value.downcast_object_ref::<Missing>() {
        Some(missing) => {
            missing.mark_handled();
            Value::UNDEFINED
        }
        None => value.clone(),
    }
}

/// Whether the value is a view of the context, whose depth is already limited.
pub(super) fn is_from_context(value: &Value) -> bool {
    value.downcast_object_ref::<KeyGroup>().is_some()
        || value.downcast_object_ref::<JsonObject>().is_some()
}

/// The value of a key that also has keys under it.
pub(super) fn own_value(value: &Value) -> Option<serde_json::Value> {
    let group = value.downcast_object_ref::<KeyGroup>()?;
    group.view.context.get(&aliases::context_key(&group.path)).cloned()
}
