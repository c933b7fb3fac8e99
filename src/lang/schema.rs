//! Validates a step's JSON against its `output_schema`.

use serde_json::Value;

use crate::model::text;

const MAX_ERRORS_SHOWN: usize = 10;

pub(crate) struct Schema<'a> {
    pub json: &'a Value,
    validator: jsonschema::Validator,
}

impl<'a> Schema<'a> {
    /// A `$ref` to another file or to a URL is an error, because nothing is fetched.
    pub fn new(json: &'a Value) -> Result<Self, String> {
        let validator = jsonschema::validator_for(json).map_err(|error| describe(&error))?;
        Ok(Self { json, validator })
    }

    /// The first few validation errors. Empty if the value matches.
    pub fn mistakes(&self, value: &Value) -> Vec<String> {
        self.validator
            .iter_errors(value)
            .take(MAX_ERRORS_SHOWN)
            .map(|error| describe(&error))
            .collect()
    }
}

pub(super) fn parse(source: &str) -> Result<Value, String> {
    let json = serde_json::from_str(source).map_err(|error| format!("is not JSON: {error}"))?;
    Schema::new(&json).map_err(|why| format!("is not a JSON Schema: {why}"))?;
    Ok(json)
}

/// Formats an error with its JSON path. The message is shortened, because it starts with the
/// offending value.
fn describe(error: &jsonschema::ValidationError) -> String {
    let message = text::head_and_tail(&error.to_string(), 400).replace('\n', " ");
    match error.instance_path().as_str() {
        "" => message,
        path => format!("at {path}: {message}"),
    }
}

/// A placeholder that matches the schema, so that templates find its fields in a simulation.
pub(crate) fn example(schema: &Value, name: &str) -> Value {
    if let Some(given) = schema.get("const").or(schema["enum"].get(0)) {
        return given.clone();
    }
    match schema["type"].get(0).unwrap_or(&schema["type"]).as_str() {
        Some("object") => {
            let fields = schema["properties"].as_object().into_iter().flatten();
            Value::Object(fields.map(|(name, it)| (name.clone(), example(it, name))).collect())
        }
        // Leave a list of plain values empty: it may refer to other items, as `depends_on` does,
        // and those do not exist.
        Some("array") if schema["items"]["type"] != "object" && schema["minItems"].is_null() => {
            Value::Array(Vec::new())
        }
        Some("array") => vec![example(&schema["items"], name)].into(),
        Some("boolean") => true.into(),
        Some("integer" | "number") => schema.get("maximum").cloned().unwrap_or(1.into()),
        _ => format!("<{name}>").into(),
    }
}
