//! What each provider's structured output can make of an `output_schema`. The schema is in the
//! prompt too, and the reply is checked against all of it, so a provider may be sent less.

use serde_json::{Map, Value, json};

/// Keywords that every constrained decoder knows.
const UNDERSTOOD: [&str; 12] = [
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

/// Keywords that only narrow what the others allow, or that allow anything.
const DROPPABLE: &str = "$schema $id $comment default examples format pattern minimum maximum \
    exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength minItems maxItems uniqueItems";

/// The schema with only the keywords above and every object closed, or `None` if that could rule
/// out an answer that the author wants. `all_required` also refuses optional properties.
pub(super) fn closed(schema: &Value, all_required: bool) -> Option<Value> {
    let inner = |schema| closed(schema, all_required);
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
            known if UNDERSTOOD.contains(&known) => value.clone(),
            other if DROPPABLE.split_whitespace().any(|it| it == other) => continue,
            _ => return None,
        };
        result.insert(keyword.clone(), value);
    }
    let may_be = |kind: &str| {
        schema["type"] == kind
            || schema["type"].as_array().is_some_and(|it| it.contains(&kind.into()))
    };
    if may_be("object") {
        let properties = schema["properties"].as_object()?;
        let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
        let is_declared =
            |name: &Value| name.as_str().is_some_and(|it| properties.contains_key(it));
        if !required.iter().all(is_declared) || (all_required && required.len() < properties.len())
        {
            return None;
        }
        result.insert("additionalProperties".to_owned(), false.into());
    }
    let is_typed =
        ["type", "enum", "const", "anyOf", "$ref"].iter().any(|it| result.contains_key(*it));
    (is_typed && (!may_be("array") || result.contains_key("items"))).then(|| result.into())
}

/// The `name`, `schema` and `strict` of both of OpenAI's protocols, which take only an object.
pub(super) fn for_openai(schema: &Value) -> Option<Value> {
    let strict = closed(schema, true);
    (schema["type"] == "object").then(|| {
        json!({
            "name": "output",
            "strict": strict.is_some(),
            "schema": strict.as_ref().unwrap_or(schema),
        })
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
            closed(&number, false).unwrap(),
            json!({"type": "object", "properties": {"minimum": {"type": "number"}}, "additionalProperties": false})
        );
        assert_eq!(closed(&number, true), None);
        for open in [
            json!({"type": "object"}),
            json!({"type": "array"}),
            json!({"type": "object", "properties": {"any": {}}}),
            json!({"type": "object", "properties": {}, "required": ["a"]}),
            json!({"type": "object", "properties": {}, "additionalProperties": {"type": "string"}}),
            json!({"oneOf": [{"type": "string"}]}),
        ] {
            assert_eq!(closed(&open, false), None, "{open}");
        }
    }
}
