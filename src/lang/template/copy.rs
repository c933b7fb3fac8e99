//! Copies a template's value into lists and maps of limited depth and size.
//!
//! A check alone would not do: slices and filters such as `chain` are lazy, and hide the values
//! that they wrap.

use std::sync::Arc;

use minijinja::value::{DynObject, Enumerator, Object, ObjectRepr, Tuple};
use minijinja::{Environment, Error, ErrorKind, State, Value};

use super::context_view;
use super::limits::{FUEL, MAX_WRITTEN_NESTING, too_deep};

/// The filter for a value that gets a name.
pub(super) const NAMED: &str = "__named";
/// The filter for a value that is put inside another, such as a namespace.
pub(super) const STORED: &str = "__stored";

/// The fuel for allocating a list or a map. Each item costs one more.
const CONTAINER_FUEL: u64 = 4;

pub(super) fn add_to_environment(environment: &mut Environment) {
    environment.add_filter(NAMED, named);
    environment.add_filter(STORED, stored);
    environment.add_function("cycler", |state: &State, items: Vec<Value>| {
        let items = items.iter().map(|item| stored(state, item));
        minijinja_contrib::globals::cycler(items.collect::<Result<_, _>>()?)
    });
}

fn named(state: &State, value: &Value) -> Result<Value, Error> {
    match type_of(value) {
        // `namespace(v=...)` has not checked its fields.
        "Namespace" => copy_map(state, value, MAX_WRITTEN_NESTING).map(|_| value.clone()),
        "Loop" | "Cycler" => Ok(value.clone()),
        _ => stored(state, value),
    }
}

fn stored(state: &State, value: &Value) -> Result<Value, Error> {
    copy(state, value, MAX_WRITTEN_NESTING).map(|(copied, _)| copied)
}

/// Jinja does not export the types of its own objects.
fn type_of(value: &Value) -> &'static str {
    value.as_object().and_then(|object| object.type_name().rsplit("::").next()).unwrap_or_default()
}

#[derive(Clone, Copy, Debug, Default)]
struct Size {
    depth: usize,
    /// The number of items at all depths. A shared item counts each time that it appears.
    items: u64,
}

fn copy(state: &State, value: &Value, levels: usize) -> Result<(Value, Size), Error> {
    if let Some(Copied { size, .. }) = value.downcast_object_ref() {
        return if size.depth > levels { Err(too_deep()) } else { Ok((value.clone(), *size)) };
    }
    let object = match value.as_object() {
        Some(object) if !context_view::is_from_context(value) => object,
        _ => return Ok((value.clone(), Size::default())),
    };
    match (type_of(value), object.repr()) {
        // These objects have state, so they cannot be copied, and one could end up containing
        // itself.
        ("Namespace" | "Loop" | "Cycler", _) => Err(Error::new(
            ErrorKind::InvalidOperation,
            "the value is nested too deeply: a namespace, a loop or a cycler cannot be put inside \
             another value",
        )),
        ("Macro", _) | (_, ObjectRepr::Plain) => Ok((value.clone(), Size::default())),
        (_, ObjectRepr::Map) => copy_map(state, value, levels),
        _ => copy_list(state, value, levels),
    }
}

fn copy_list(state: &State, list: &Value, levels: usize) -> Result<(Value, Size), Error> {
    state.consume_fuel(CONTAINER_FUEL)?;
    let (mut items, mut size) = (Vec::new(), Size::default());
    for item in list.try_iter()? {
        items.push(copy_item(state, &item, levels, &mut size)?);
    }
    let copied = match type_of(list) {
        "Tuple" => Value::from(Tuple::from(items)),
        "GroupTuple" => Value::from_object(GroupTuple(items)),
        _ => Copied::wrap(Value::from(items), size),
    };
    Ok((copied, size))
}

fn copy_map(state: &State, map: &Value, levels: usize) -> Result<(Value, Size), Error> {
    state.consume_fuel(CONTAINER_FUEL)?;
    let (mut pairs, mut size) = (Vec::new(), Size::default());
    for (key, value) in map.as_object().and_then(|it| it.try_iter_pairs()).into_iter().flatten() {
        let key = copy_item(state, &key, levels, &mut size)?;
        pairs.push((key, copy_item(state, &value, levels, &mut size)?));
    }
    Ok((Copied::wrap(Value::from_pairs(pairs), size), size))
}

/// Adds the item's size to `total`, which is that of the list or map that holds it.
fn copy_item(state: &State, item: &Value, levels: usize, total: &mut Size) -> Result<Value, Error> {
    state.consume_fuel(1)?;
    let (copied, size) = copy(state, item, levels.checked_sub(1).ok_or_else(too_deep)?)?;
    total.depth = total.depth.max(size.depth + 1);
    total.items += size.items + 1;
    if total.items > FUEL {
        return Err(ErrorKind::OutOfFuel.into());
    }
    Ok(copied)
}

/// A list or map whose size is known, so that a loop does not copy it on each iteration.
#[derive(Debug)]
struct Copied {
    inner: DynObject,
    size: Size,
}

impl Copied {
    fn wrap(value: Value, size: Size) -> Value {
        match value.as_object() {
            Some(inner) => Value::from_object(Self { inner: inner.clone(), size }),
            None => value,
        }
    }
}

impl Object for Copied {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        self.inner.repr()
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.inner.get_value(key)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.inner.enumerate()
    }
}

/// A copy of an item of `groupby`: a pair whose parts also have names.
#[derive(Debug)]
struct GroupTuple(Vec<Value>);

impl Object for GroupTuple {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let index = match key.as_str() {
            Some("grouper") => 0,
            Some("list") => 1,
            _ => key.as_usize()?,
        };
        self.0.get(index).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.0.len())
    }
}
