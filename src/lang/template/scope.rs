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

use super::limits::TOO_MUCH;
use super::mentions::Mentions;
use crate::lang::aliases;
use crate::model::{Context, text};

#[derive(Debug)]
pub(super) struct Scope {
    context: Context,
    mentions: Mentions,
    placeholders: bool,
    misses: Mutex<Misses>,
}

#[derive(Debug, Default)]
struct Misses {
    /// Looked up, and not yet tested or given a default.
    open: Vec<String>,
    /// The first that was used as a value.
    used: Option<String>,
}

impl Scope {
    pub fn new(source: &str, context: &Context, placeholders: bool) -> Arc<Self> {
        let (context, mentions) = (context.clone(), Mentions::of(source));
        Arc::new(Self { context, mentions, placeholders, misses: Mutex::default() })
    }

    pub fn root(self: &Arc<Self>) -> Value {
        Value::from_object(Family { scope: self.clone(), path: String::new() })
    }

    /// The result of a render, or what went wrong in it.
    pub fn conclude<T>(&self, result: Result<T, Error>) -> Result<T, String> {
        let misses = self.misses();
        let blamed = match &result {
            Ok(_) => misses.used.as_ref().filter(|_| !self.placeholders),
            Err(error) if error.kind() == ErrorKind::OutOfFuel => {
                return Err(TOO_MUCH.to_owned());
            }
            Err(_) => misses.used.as_ref().or(misses.open.last()),
        };
        if let Some(name) = blamed {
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
        let is_family = || {
            let has_keys =
                || self.context.under(&aliases::context_key(&format!("{path}."))).next().is_some();
            match path.as_str() {
                // By themselves these are likely names for inputs.
                "context" | "input" | "command" => self.mentions.is_followed(name),
                _ => has_keys(),
            }
        };
        match own {
            // `pr` may be an input while `pr.url` is a key too.
            Some(value) if !(self.mentions.is_followed(name) && is_family()) => {
                Some(self.convert(&path, value))
            }
            _ => is_family().then(|| Value::from_object(Family { scope: self.clone(), path })),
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
                let (scope, path) = (self.clone(), path.to_owned());
                Value::from_object(Record { fields: fields.collect(), scope, path })
            }
            scalar => Value::from(minijinja::value::Serde(scalar)),
        }
    }

    /// What `parent.name` gives when it does not exist.
    fn miss(self: &Arc<Self>, parent: &str, name: &str) -> Option<Value> {
        // Left to Jinja, whose functions have names that inputs may have too, such as `namespace`.
        if self.mentions.is_called(name) {
            return None;
        }
        let path = joined(parent, name);
        self.misses().open.push(path.clone());
        let stands_in = !self.mentions.needs_a_value(name);
        stands_in.then(|| Value::from_object(Missing { scope: self.clone(), path }))
    }

    /// `"key" in map` asks the same way as `map["key"]`, and must hear that it is not there.
    fn miss_item(self: &Arc<Self>, parent: &str, name: &str) -> Option<Value> {
        self.mentions.is_subscript(name).then(|| self.miss(parent, name))?
    }
}

fn joined(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") }
}

/// All the keys that start with `path` and a dot.
#[derive(Debug)]
struct Family {
    scope: Arc<Scope>,
    path: String,
}

impl Object for Family {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let (scope, name) = (&self.scope, key.as_str()?);
        scope.lookup(&self.path, name).or_else(|| scope.miss_item(&self.path, name))
    }

    fn get_value_by_str(self: &Arc<Self>, name: &str) -> Option<Value> {
        self.scope.lookup(&self.path, name).or_else(|| self.scope.miss(&self.path, name))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let prefix = aliases::context_key(&joined(&self.path, ""));
        let keys = self.scope.context.under(&prefix).map(|(key, _)| &key[prefix.len()..]);
        let names: BTreeSet<_> = keys.filter_map(|k| k.split('.').next()).collect();
        Enumerator::Values(names.into_iter().map(Value::from).collect())
    }

    fn is_true(self: &Arc<Self>) -> bool {
        true
    }
}

/// A JSON object.
#[derive(Debug)]
struct Record {
    scope: Arc<Scope>,
    path: String,
    fields: Vec<(String, Value)>,
}

impl Record {
    fn field(&self, name: &str) -> Option<Value> {
        self.fields.iter().find(|(key, _)| key == name).map(|(_, value)| value.clone())
    }
}

impl Object for Record {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let name = key.as_str()?;
        self.field(name).or_else(|| self.scope.miss_item(&self.path, name))
    }

    fn get_value_by_str(self: &Arc<Self>, name: &str) -> Option<Value> {
        self.field(name).or_else(|| self.scope.miss(&self.path, name))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.fields.iter().map(|(name, _)| Value::from(name.as_str())).collect())
    }
}

#[derive(Debug)]
struct Missing {
    scope: Arc<Scope>,
    path: String,
}

impl Missing {
    fn excuse(&self) {
        self.scope.misses().open.retain(|path| *path != self.path);
    }

    fn blame(&self) {
        self.scope.misses().used.get_or_insert_with(|| self.path.clone());
    }
}

impl Object for Missing {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.excuse();
        self.scope.miss(&self.path, &key.to_string())
    }

    fn is_true(self: &Arc<Self>) -> bool {
        self.excuse();
        false
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.blame();
        write!(f, "<{}>", self.path)
    }
}

/// For `default` and `is defined`: a missing name becomes Jinja's own undefined value.
pub(super) fn settle(value: &Value) -> Value {
    match value.downcast_object_ref::<Missing>() {
        Some(missing) => {
            missing.excuse();
            Value::UNDEFINED
        }
        None => value.clone(),
    }
}

/// The value of a key that also has keys under it.
pub(super) fn own_value(value: &Value) -> Option<serde_json::Value> {
    let family = value.downcast_object_ref::<Family>()?;
    family.scope.context.get(&aliases::context_key(&family.path)).cloned()
}
