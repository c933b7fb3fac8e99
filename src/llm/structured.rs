//! Adapts an `output_schema` to what each provider's structured output supports. A provider may be
//! sent a looser schema, because the full one is in the prompt and the reply is validated against
//! it.

use serde_json::{Map, Value, json};

use crate::lang::aliases;
use crate::model::Status;

/// Keywords that every constrained decoder knows.
const SUPPORTED_KEYWORDS: [&str; 12] = [
    "type",
    "properties",
    "required",
    "additionalProperties",
    "items",
    "enum",
    "const",
    "anyOf",
    "$ref",
    "$defs",
    "description",
    "title",
];

/// Keywords that can be dropped: they are annotations, or only narrow what the others allow.
const DROPPABLE_KEYWORDS: &str = "$schema $id $comment default examples format pattern minimum maximum \
    exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength minItems maxItems uniqueItems";

/// Reduces the schema to the supported keywords, and forbids additional properties in every object.
/// Returns `None` if that could reject a valid answer. With `all_required`, also returns `None` if
/// any property is optional.
fn to_strict(schema: &Value, all_required: bool) -> Option<Value> {
    let inner = |schema| to_strict(schema, all_required);
    let mut result = Map::new();
    for (keyword, value) in schema.as_object()? {
        let value = match keyword.as_str() {
            "properties" | "$defs" => {
                let entries = value.as_object()?.iter();
                let entries = entries.map(|(name, it)| Some((name.clone(), inner(it)?)));
                entries.collect::<Option<Map<_, _>>>()?.into()
            }
            "items" => inner(value)?,
            "anyOf" => value.as_array()?.iter().map(inner).collect::<Option<Value>>()?,
            "additionalProperties" if *value != false => return None,
            known if SUPPORTED_KEYWORDS.contains(&known) => value.clone(),
            other if DROPPABLE_KEYWORDS.split_whitespace().any(|known| known == other) => continue,
            _ => return None,
        };
        result.insert(keyword.clone(), value);
    }
    let may_be = |kind: &str| {
        schema["type"] == kind
            || schema["type"].as_array().is_some_and(|types| types.contains(&kind.into()))
    };
    if may_be("object") {
        let properties = schema["properties"].as_object()?;
        let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
        let is_declared =
            |name: &Value| name.as_str().is_some_and(|name| properties.contains_key(name));
        if !required.iter().all(is_declared) || (all_required && required.len() < properties.len())
        {
            return None;
        }
        result.insert("additionalProperties".to_owned(), false.into());
    }
    let is_typed = ["type", "enum", "const", "anyOf", "$ref"]
        .iter()
        .any(|keyword| result.contains_key(*keyword));
    (is_typed && (!may_be("array") || result.contains_key("items"))).then(|| result.into())
}

/// Adds verdict fields to the schema, so that a constrained model can still report a failure.
/// Returns `None` if they cannot be added, and then the provider must not enforce the schema.
fn with_verdict_fields(schema: &Value, all_required: bool) -> Option<Value> {
    // In a schema that refers to its own root, every nested object would get a verdict too.
    if schema["type"] != "object" || schema.to_string().contains(r##""$ref":"#""##) {
        return None;
    }
    let mut schema = schema.clone();
    let Some(own) = schema["properties"].as_object().cloned() else { return Some(schema) };
    if let Some(outcome) = schema["properties"].get_mut("outcome").and_then(Value::as_object_mut) {
        if let Some(only) = outcome.remove("const") {
            outcome.insert("enum".to_owned(), json!([only]));
        }
        if let Some(words) = outcome.get_mut("enum").and_then(Value::as_array_mut)
            && !words
                .iter()
                .filter_map(Value::as_str)
                .any(|word| aliases::status(word) == Status::Fail)
        {
            words.push("fail".into());
        }
        return Some(schema);
    }
    let mut added = Map::new();
    let description =
        "\"fail\" only if you could not do the work. The other fields are then ignored.";
    added.insert(
        "outcome".to_owned(),
        json!({"type": "string", "enum": ["success", "fail"], "description": description}),
    );
    if !own.contains_key("notes") {
        let notes = json!({"type": "string", "description": "Why, if you could not do the work."});
        added.insert("notes".to_owned(), notes);
    }
    if all_required {
        let required = schema["required"].as_array().into_iter().flatten().cloned();
        schema["required"] =
            required.chain(added.keys().map(|name| name.as_str().into())).collect();
    }
    // A model writes fields in this order. A weak one that must judge its work before doing it
    // often says "fail".
    schema["properties"] = own.into_iter().chain(added).collect::<Map<_, _>>().into();
    Some(schema)
}

pub(super) fn for_anthropic(schema: &Value) -> Option<Value> {
    to_strict(&with_verdict_fields(schema, false)?, false)
}

/// The `name`, `schema` and `strict` fields, which both OpenAI protocols share.
pub(super) fn for_openai(schema: &Value) -> Option<Value> {
    Some(match to_strict(&with_verdict_fields(schema, true)?, true) {
        Some(strict) => json!({"name": "output", "strict": true, "schema": strict}),
        None => {
            json!({"name": "output", "strict": false, "schema": with_verdict_fields(schema, false)?})
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schema_is_closed_only_where_no_wanted_answer_is_lost() {
        let number =
            json!({"type": "object", "properties": {"minimum": {"type": "number", "minimum": 1}}});
        assert_eq!(
            to_strict(&number, false).unwrap(),
            json!({"type": "object", "properties": {"minimum": {"type": "number"}}, "additionalProperties": false})
        );
        assert_eq!(to_strict(&number, true), None);
        for open in [
            json!({"type": "object"}),
            json!({"type": "array"}),
            json!({"type": "object", "properties": {"any": {}}}),
            json!({"type": "object", "properties": {}, "required": ["a"]}),
            json!({"type": "object", "properties": {}, "additionalProperties": {"type": "string"}}),
            json!({"oneOf": [{"type": "string"}]}),
        ] {
            assert_eq!(to_strict(&open, false), None, "{open}");
        }
    }
}
