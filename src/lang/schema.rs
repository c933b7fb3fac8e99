//! `output_schema`: a JSON Schema, and what is wrong with a value that does not match it.

use serde_json::Value;

use crate::model::text;

const MISTAKES_SHOWN: usize = 10;

pub(crate) struct Schema<'a> {
    pub json: &'a Value,
    validator: jsonschema::Validator,
}

impl<'a> Schema<'a> {
    /// A `$ref` to another file or to an address is an error: nothing is fetched.
    pub fn new(json: &'a Value) -> Result<Self, String> {
        let validator = jsonschema::validator_for(json).map_err(|error| placed(&error))?;
        Ok(Self { json, validator })
    }

    /// Empty if the value matches.
    pub fn mistakes(&self, value: &Value) -> Vec<String> {
        self.validator.iter_errors(value).take(MISTAKES_SHOWN).map(|error| placed(&error)).collect()
    }
}

pub(super) fn parse(source: &str) -> Result<Value, String> {
    let json = serde_json::from_str(source).map_err(|error| format!("is not JSON: {error}"))?;
    Schema::new(&json).map_err(|why| format!("is not a JSON Schema: {why}"))?;
    Ok(json)
}

/// The message starts with the offending value, which may be long.
fn placed(error: &jsonschema::ValidationError) -> String {
    let message = text::head_and_tail(&error.to_string(), 400).replace('\n', " ");
    match error.instance_path().as_str() {
        "" => message,
        path => format!("at {path}: {message}"),
    }
}

/// A simulation's stand-in for a value of this shape, so that templates find its fields.
pub(crate) fn example(schema: &Value, name: &str) -> Value {
    if let Some(given) = schema.get("const").or(schema["enum"].get(0)) {
        return given.clone();
    }
    match schema["type"].get(0).unwrap_or(&schema["type"]).as_str() {
        Some("object") => {
            let fields = schema["properties"].as_object().into_iter().flatten();
            Value::Object(fields.map(|(name, it)| (name.clone(), example(it, name))).collect())
        }
        // Such a list may name other things, as `depends_on` does, and none of those exist.
        Some("array") if schema["items"]["type"] != "object" && schema["minItems"].is_null() => {
            Value::Array(Vec::new())
        }
        Some("array") => vec![example(&schema["items"], name)].into(),
        Some("boolean") => true.into(),
        Some("integer" | "number") => schema.get("maximum").cloned().unwrap_or(1.into()),
        _ => format!("<{name}>").into(),
    }
}
