//! `serve`: the generated OpenAPI document, checked against real responses and against the JSDoc
//! types of the web page.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use regex::Regex;
use serde_json::{Value, json};

use crate::support::provider::{Api, Provider};
use crate::support::server::{Server, each, text};
use crate::support::together::commands;
use crate::support::{Project, repository};

#[test]
fn every_operation_is_named_and_every_reference_resolves() {
    let server = Project::empty().serve("");
    let document = &server.description;
    let mut ids = BTreeSet::new();
    for (method, path) in server.routes() {
        let operation = &document["paths"][&path][method.to_lowercase()];
        let id = text(&operation["operationId"]);
        assert!(!id.is_empty() && ids.insert(id), "{method} {path}");
        assert!(!text(&operation["summary"]).is_empty(), "{method} {path}");
    }
    let reference = Regex::new(r##""\$ref":"#([^"]+)""##).unwrap();
    for found in reference.captures_iter(&document.to_string()) {
        assert!(document.pointer(&found[1]).is_some(), "{}", &found[0]);
    }
    let turns = &document["paths"]["/pipelines/{id}/turns"]["get"];
    assert_eq!(
        each(&turns["parameters"], "name"),
        ["id", "after", "limit", "step", "type", "brief"]
    );
    let start = &document["paths"]["/pipelines"]["post"]["requestBody"];
    let body = json!({"pipeline": "p.dot", "inputs": {"n": 1}, "max_cost": 0.5});
    server.check(&start["content"]["application/json"]["schema"], &body);
}

/// Requests every route that reads a run. The client checks each response against its schema.
fn read_everything(server: &Server, run: &str) {
    server.get("/pipelines");
    server.get(run);
    for part in ["questions", "checkpoint", "context", "costs", "diff", "graph", "turns?brief=true"]
    {
        server.get(&format!("{run}/{part}"));
    }
    for step in each(&server.get(&format!("{run}/timeline"))["steps"], "id") {
        server.get(&format!("{run}/steps/{step}"));
    }
    let turns = each(&server.get(&format!("{run}/turns?limit=1000")), "turn");
    server.get(&format!("{run}/turns/{}", turns.last().unwrap()));
}

#[test]
fn the_responses_about_a_paused_a_failed_and_a_forked_run_match_their_schemas() {
    let api = Api::Anthropic;
    let provider = Provider::responding(move |_, request| match request.results().len() {
        0 => api.runs("echo 1 > one"),
        _ => api.says("Done."),
    });
    let project = commands(
        r#"workspace=worktree; agent [shape=box, prompt=Go]; ask [shape=hexagon]
        fan [shape=component]; join [shape=tripleoctagon]; a [script=true]; b [script=true]
        broken [script=false]
        start -> agent -> fan -> {a b} -> join -> ask -> broken -> exit"#,
    );
    let project = project.configured(provider.config(api)).in_git();
    let server = project.serve("");
    let run = server.start(json!({}));
    let paused = server.stops(&run, "paused");
    read_everything(&server, &run);

    let answer = format!("{run}/questions/{}/answer", text(&paused["questions"][0]["id"]));
    server.post(&answer, json!({"choice": "yes"})).is(200);
    let failed = server.stops(&run, "failed");
    assert_eq!(failed["failure"]["kind"], "exit_code");
    read_everything(&server, &run);

    let fork = server.post(&format!("{run}/fork"), json!({"at": "broken"})).is(201).run();
    server.stops(&fork, "failed");
    read_everything(&server, &fork);

    // The schemas are strict enough to reject a wrong response.
    let components = &server.description["components"];
    let schema = json!({"$ref": "#/components/schemas/Run", "components": components});
    assert!(jsonschema::is_valid(&schema, &failed));
    for (field, wrong) in [("status", json!("done")), ("usage", json!({})), ("path", json!(null))] {
        let mut response = failed.clone();
        response[field] = wrong;
        assert!(!jsonschema::is_valid(&schema, &response), "{field}");
    }
}

#[test]
fn the_types_of_the_web_page_match_the_schemas() {
    let source = fs::read_to_string(repository().join("web/lib/api-types.js")).unwrap();
    let document = Project::empty().serve("").description;
    let checker = TypeChecker { document: &document, typedefs: typedefs(&source) };
    assert_eq!(checker.typedefs.len(), source.matches("@typedef").count());
    let mismatches = checker.check_typedefs();
    assert!(mismatches.is_empty(), "{mismatches:#?}");
}

#[test]
fn a_type_that_has_drifted_from_its_schema_is_reported() {
    let document = Project::empty().serve("").description;
    for (declared, expected) in [
        ("{nodes: number}", "Scope.nodes: the schema has no such field"),
        ("{name: number}", "Scope.name: the type does not allow string"),
        ("{status: string}", "Scope.status: the type does not allow null"),
        ("{id: string[]}", "Scope.id: the type does not allow integer"),
    ] {
        let typedefs = typedefs(&format!("@typedef {{{declared}}} Scope"));
        assert_eq!(TypeChecker { document: &document, typedefs }.check_typedefs(), [expected]);
    }
    let typedefs = typedefs("@typedef {{estimated: boolean}} Usage");
    assert_eq!(
        TypeChecker { document: &document, typedefs }.check_typedefs(),
        ["Usage.estimated: the field may be absent"]
    );
}

/// The subset of JSDoc's types that `api-types.js` uses.
#[derive(Clone, Debug)]
enum JsType {
    /// A primitive, `null`, `object`, `unknown`, or the name of a typedef.
    Name(String),
    Array(Box<JsType>),
    Object(Vec<JsField>),
    Union(Vec<JsType>),
    Intersection(Vec<JsType>),
    Partial(Box<JsType>),
}

#[derive(Clone, Debug)]
struct JsField {
    name: String,
    is_optional: bool,
    declared: JsType,
}

/// Parses each `@typedef {TYPE} NAME`.
fn typedefs(source: &str) -> BTreeMap<String, JsType> {
    // A comment's leading `*` is no token.
    let token = Regex::new(r"\w+|[^\w\s*]").unwrap();
    let mut typedefs = BTreeMap::new();
    for rest in source.split("@typedef").skip(1) {
        let mut tokens: Vec<_> = token.find_iter(rest).map(|found| found.as_str()).collect();
        tokens.reverse();
        let mut parser = TypeParser { tokens };
        parser.expect("{");
        let declared = parser.union();
        parser.expect("}");
        typedefs.insert(parser.token().to_owned(), declared);
    }
    typedefs
}

struct TypeParser<'a> {
    /// The unread tokens, with the next one last.
    tokens: Vec<&'a str>,
}

impl<'a> TypeParser<'a> {
    fn token(&mut self) -> &'a str {
        self.tokens.pop().expect("the typedef ends early")
    }

    fn accept(&mut self, wanted: &str) -> bool {
        self.tokens.pop_if(|token| *token == wanted).is_some()
    }

    fn expect(&mut self, wanted: &str) {
        assert_eq!(self.token(), wanted, "this test cannot parse the typedef");
    }

    fn union(&mut self) -> JsType {
        let mut members = vec![self.intersection()];
        while self.accept("|") {
            members.push(self.intersection());
        }
        if members.len() == 1 { members.remove(0) } else { JsType::Union(members) }
    }

    fn intersection(&mut self) -> JsType {
        let mut members = vec![self.term()];
        while self.accept("&") {
            members.push(self.term());
        }
        if members.len() == 1 { members.remove(0) } else { JsType::Intersection(members) }
    }

    fn term(&mut self) -> JsType {
        let mut parsed = match self.token() {
            "(" => self.union_closed_by(")"),
            "Partial" => {
                self.expect("<");
                JsType::Partial(Box::new(self.union_closed_by(">")))
            }
            "{" => self.object(),
            name => JsType::Name(name.to_owned()),
        };
        while self.accept("[") {
            self.expect("]");
            parsed = JsType::Array(Box::new(parsed));
        }
        parsed
    }

    fn union_closed_by(&mut self, closer: &str) -> JsType {
        let parsed = self.union();
        self.expect(closer);
        parsed
    }

    fn object(&mut self) -> JsType {
        let mut fields = Vec::new();
        while !self.accept("}") {
            let name = self.token().to_owned();
            let is_optional = self.accept("?");
            self.expect(":");
            fields.push(JsField { name, is_optional, declared: self.union() });
            self.accept(",");
        }
        JsType::Object(fields)
    }
}

/// Checks that a declared type accepts every value that a schema allows. A type may leave out
/// fields that the page does not read.
struct TypeChecker<'a> {
    document: &'a Value,
    typedefs: BTreeMap<String, JsType>,
}

impl<'a> TypeChecker<'a> {
    /// Checks each typedef against the schema of the same name, and returns the mismatches.
    fn check_typedefs(&self) -> Vec<String> {
        let mut mismatches = Vec::new();
        for (name, declared) in &self.typedefs {
            match self.document["components"]["schemas"].get(name) {
                Some(schema) => self.check(declared, schema, name, &mut mismatches),
                None => mismatches.push(format!("{name}: there is no such schema")),
            }
        }
        mismatches
    }

    fn check(&self, declared: &JsType, schema: &'a Value, path: &str, out: &mut Vec<String>) {
        let members = self.union_members(declared);
        if members.iter().any(|member| matches!(member, JsType::Name(name) if name == "unknown")) {
            return;
        }
        for alternative in self.alternatives(schema) {
            let json_types = match &alternative["type"] {
                Value::Array(json_types) => json_types.iter().map(text).collect(),
                Value::String(json_type) => vec![json_type.clone()],
                _ => vec!["any value".to_owned()],
            };
            for json_type in json_types {
                match members.iter().find(|member| holds(member, &json_type)) {
                    None => out.push(format!("{path}: the type does not allow {json_type}")),
                    Some(JsType::Name(_)) => {}
                    Some(JsType::Array(item)) => {
                        self.check(item, &alternative["items"], &format!("{path}[]"), out)
                    }
                    Some(object) => self.check_fields(object, alternative, path, out),
                }
            }
        }
    }

    fn check_fields(&self, object: &JsType, schema: &'a Value, path: &str, out: &mut Vec<String>) {
        let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
        for field in self.fields(object) {
            let path = format!("{path}.{}", field.name);
            let Some(field_schema) = self.property(schema, &field.name) else {
                out.push(format!("{path}: the schema has no such field"));
                continue;
            };
            if !field.is_optional && !required.contains(&json!(field.name)) {
                out.push(format!("{path}: the field may be absent"));
            }
            self.check(&field.declared, field_schema, &path, out);
        }
    }

    /// The members of a union, with typedef names resolved. Any other type is its only member.
    fn union_members(&self, declared: &JsType) -> Vec<JsType> {
        match declared {
            JsType::Union(members) => {
                members.iter().flat_map(|member| self.union_members(member)).collect()
            }
            JsType::Name(name) if self.typedefs.contains_key(name) => {
                self.union_members(&self.typedefs[name])
            }
            other => vec![other.clone()],
        }
    }

    fn fields(&self, object: &JsType) -> Vec<JsField> {
        match object {
            JsType::Object(fields) => fields.clone(),
            JsType::Name(name) => self.fields(&self.typedefs[name]),
            JsType::Intersection(parts) => {
                parts.iter().flat_map(|part| self.fields(part)).collect()
            }
            JsType::Partial(inner) => {
                let fields = self.fields(inner).into_iter();
                fields.map(|field| JsField { is_optional: true, ..field }).collect()
            }
            other => panic!("{other:?} has no fields"),
        }
    }

    /// Resolves `$ref`, and splits `anyOf` and `oneOf` into their members.
    fn alternatives(&self, schema: &'a Value) -> Vec<&'a Value> {
        if let Some(reference) = schema["$ref"].as_str() {
            return self.alternatives(self.document.pointer(&reference[1..]).unwrap());
        }
        match schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
            Some(members) => members.iter().flat_map(|member| self.alternatives(member)).collect(),
            None => vec![schema],
        }
    }

    /// A property's schema, which may be in one of the object's `dependentSchemas`.
    fn property(&self, schema: &'a Value, name: &str) -> Option<&'a Value> {
        let dependents = schema["dependentSchemas"].as_object().into_iter().flatten();
        let dependents = dependents.flat_map(|(_, dependent)| self.alternatives(dependent));
        std::iter::once(schema).chain(dependents).find_map(|object| object["properties"].get(name))
    }
}

/// Whether values of this JSON Schema `type` belong to `declared`, without looking inside them.
fn holds(declared: &JsType, json_type: &str) -> bool {
    match declared {
        JsType::Name(name) => name == json_type || (name == "number" && json_type == "integer"),
        JsType::Array(_) => json_type == "array",
        _ => json_type == "object",
    }
}
