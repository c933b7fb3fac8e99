//! Generates the OpenAPI document from the table of routes and their request and response types.

use axum::Json;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::error::ErrorBody;
use super::routes::{ApiRoute, SchemaFn, api_routes};

const API_DESCRIPTION: &str = "Starts, watches and controls runs. The `id` in a path names a run: \
    its id, a unique prefix of one, or `last`. Objects may gain fields.";
const ERROR_DESCRIPTION: &str = "400: bad input, and nothing was done. 401: no token, or the \
    wrong one. 403: a foreign `Host` or `Origin`. 404: no such run, question, step or turn. 409: \
    the run's state does not allow it. 413: the body is too large. 500: the store failed. 503: the \
    server is stopping.";
/// The path parameters that are integers. All others are strings.
const INTEGER_PATH_PARAMETERS: [&str; 2] = ["step", "turn"];

/// Requests and responses need separate generators, because the same `Option` field may be absent
/// from a request but is always present in a response.
struct Generators {
    requests: SchemaGenerator,
    responses: SchemaGenerator,
}

pub(super) async fn document() -> Json<Value> {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let request_settings = settings.clone().with(|settings| settings.inline_subschemas = true);
    let mut generators = Generators {
        requests: request_settings.for_deserialize().into_generator(),
        responses: settings.for_serialize().into_generator(),
    };
    let mut paths = json!({});
    for route in api_routes() {
        paths[route.path][route.method.as_str().to_lowercase()] = generators.operation(&route);
    }
    let error_schema = generators.responses.subschema_for::<ErrorBody>();
    Json(json!({
        "openapi": "3.1.0",
        "info": {"title": "Orchestra", "version": "1", "description": API_DESCRIPTION},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {
                "Error": {
                    "description": ERROR_DESCRIPTION,
                    "content": {"application/json": {"schema": error_schema}},
                },
            },
            "schemas": generators.responses.take_definitions(true),
        },
    }))
}

impl Generators {
    fn operation(&mut self, route: &ApiRoute) -> Value {
        let mut parameters = path_parameters(route.path);
        parameters.extend(self.field_parameters(route.headers, "header"));
        parameters.extend(self.field_parameters(route.query, "query"));
        let response_schema = (route.response)(&mut self.responses);
        let mut operation = json!({
            "operationId": route.operation_id,
            "summary": route.summary,
            "parameters": parameters,
            "responses": {
                (route.status.as_str()): {
                    "description": route.status.canonical_reason(),
                    "content": {(route.content_type): {"schema": response_schema}},
                },
                "default": {"$ref": "#/components/responses/Error"},
            },
        });
        if let Some(description) = route.description {
            operation["description"] = description.into();
        }
        if let Some(body_schema) = route.body {
            operation["requestBody"] = json!({
                "required": route.is_body_required,
                "content": {"application/json": {"schema": body_schema(&mut self.requests)}},
            });
        }
        operation
    }

    /// One optional parameter for each field of a struct. `location` is `query` or `header`.
    fn field_parameters(&mut self, struct_schema: Option<SchemaFn>, location: &str) -> Vec<Value> {
        let Some(struct_schema) = struct_schema else { return Vec::new() };
        let mut schema = struct_schema(&mut self.requests);
        let Some(Value::Object(fields)) = schema.remove("properties") else { return Vec::new() };
        let mut parameters = Vec::new();
        for (name, mut schema) in fields {
            let mut parameter = json!({"name": name, "in": location});
            if let Some(keywords) = schema.as_object_mut()
                && let Some(description) = keywords.shift_remove("description")
            {
                parameter["description"] = description;
            }
            parameter["schema"] = schema;
            parameters.push(parameter);
        }
        parameters
    }
}

fn path_parameters(path: &str) -> Vec<Value> {
    let names = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let parameters = names.map(|name| {
        let schema = if INTEGER_PATH_PARAMETERS.contains(&name) {
            json!({"type": "integer", "minimum": 0})
        } else {
            json!({"type": "string"})
        };
        json!({"name": name, "in": "path", "required": true, "schema": schema})
    });
    parameters.collect()
}
