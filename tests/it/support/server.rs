//! A running `orchestra serve`, and a client that writes its own HTTP, so that it can send any
//! header, and stop reading at any byte.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Project, Ran, Running, wait_until};

pub struct Server {
    /// `127.0.0.1:PORT`
    pub address: String,
    pub token: String,
    /// The JSON line that the server prints on stdout when it starts.
    pub greeting: Value,
    /// The server's OpenAPI document.
    pub description: Value,
    process: Running,
}

impl Project {
    pub fn serve(&self, options: &str) -> Server {
        let (mut process, mut line) =
            (self.spawn(&format!("serve --port 0 --json {options}")), String::new());
        let stdout = process.0.as_mut().unwrap().stdout.as_mut().unwrap();
        BufReader::new(stdout).read_line(&mut line).unwrap();
        let Ok(greeting) = serde_json::from_str::<Value>(&line) else {
            panic!("{line}{}", process.end_with(Signal::KILL).stderr)
        };
        let given = self.variables.iter().find(|(name, _)| name == "ORCHESTRA_TOKEN");
        let token = given.map_or_else(|| text(&greeting["token"]), |(_, it)| it.clone());
        let address = text(&greeting["url"]).replace("http://", "");
        let server = Server { address, token, greeting, description: Value::Null, process };
        Server { description: server.send("GET", "/openapi.json", &[], "").json, ..server }
    }
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).to_owned()
}

/// One field of each item of a list.
#[track_caller]
pub fn each(list: &Value, field: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().map(|it| it[field].clone()).collect()
}

impl Server {
    /// Sends a request, and reads only the reply's status and headers. `headers` replace the
    /// default ones, and one with an empty value is not sent.
    pub fn open(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Stream {
        let (bearer, length) = (format!("Bearer {}", self.token), body.len().to_string());
        let usual = [
            ("host", self.address.as_str()),
            ("authorization", &bearer),
            ("content-length", &length),
            ("connection", "close"),
        ];
        let all: HashMap<_, _> = usual.into_iter().chain(headers.iter().copied()).collect();
        let sent = all.iter().filter(|(_, value)| !value.is_empty());
        let head: Vec<_> = sent.map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let mut socket = TcpStream::connect(&self.address).unwrap();
        // The deadline only turns a hang into a failure.
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let request = format!("{method} {path} HTTP/1.1\r\n{}\r\n{body}", head.concat());
        // The server may reject the request before the whole body is sent.
        let _ = socket.write_all(request.as_bytes());

        let mut socket = BufReader::new(socket);
        let mut lines = socket.by_ref().lines().map(Result::unwrap).take_while(|it| !it.is_empty());
        let status = lines.next().unwrap().split(' ').nth(1).unwrap().parse().unwrap();
        let header = |line: String| {
            line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        };
        Stream { status, headers: lines.filter_map(header).collect(), socket, unread: Vec::new() }
    }

    /// Sends a request, and asserts that the reply matches the OpenAPI document, if the document
    /// has the route.
    #[track_caller]
    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        let reply = self.open(method, path, headers, body).into_reply(format!("{method} {path}"));
        let parts: Vec<_> = path.split('?').next().unwrap().split('/').collect();
        let fits = |route: &str| {
            route.split('/').count() == parts.len()
                && route.split('/').zip(&parts).all(|(a, b)| a == *b || a.starts_with('{'))
        };
        if let Some((_, route)) = self.routes().iter().find(|it| it.0 == method && fits(&it.1)) {
            let responses = &self.description["paths"][route][method.to_lowercase()]["responses"];
            let name = if reply.status < 400 { reply.status.to_string() } else { "default".into() };
            let response = responses[&name]["$ref"]
                .as_str()
                .map_or(&responses[&name], |it| self.description.pointer(&it[1..]).unwrap());
            let schema = &response["content"][&reply.headers["content-type"]]["schema"];
            assert!(schema.is_object(), "not described: {reply:?}");
            self.check(schema, &reply.json);
        }
        reply
    }

    #[track_caller]
    pub fn check(&self, schema: &Value, value: &Value) {
        let schema = json!({"allOf": [schema], "components": self.description["components"]});
        let validator = jsonschema::options().should_validate_formats(true).build(&schema).unwrap();
        if let Err(error) = validator.validate(value) {
            panic!("at {}: {error}\nin {value:#}", error.instance_path());
        }
    }

    /// The method and path of each operation of the OpenAPI document.
    pub fn routes(&self) -> Vec<(String, String)> {
        let paths = self.description["paths"].as_object().into_iter().flatten();
        let routes = paths.flat_map(|(path, item)| {
            let methods = item.as_object().unwrap().keys().filter(|it| *it != "parameters");
            methods.map(move |method| (method.to_uppercase(), path.clone()))
        });
        routes.collect()
    }

    /// A request that must succeed.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.send("GET", path, &[], "").is(200).json
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Reply {
        self.send("POST", path, &[], &body.to_string())
    }

    /// Starts `p.dot` with these fields, and returns `/pipelines/ID`.
    #[track_caller]
    pub fn start(&self, mut fields: Value) -> String {
        fields["pipeline"] = "p.dot".into();
        self.post("/pipelines", fields).is(201).run()
    }

    /// Waits until the run is no longer running, when it must have this status.
    #[track_caller]
    pub fn stops(&self, run: &str, status: &str) -> Value {
        wait_until(run, || self.get(run)["status"] != "running");
        let object = self.get(run);
        assert_eq!(object["status"], status, "{object:#}");
        object
    }

    #[track_caller]
    pub fn follow(&self, path: &str, headers: &[(&str, &str)]) -> Stream {
        let stream = self.open("GET", path, headers, "");
        assert_eq!((stream.status, &*stream.headers["content-type"]), (200, "text/event-stream"));
        stream
    }

    pub fn end_with(self, signal: Signal) -> Ran {
        self.process.end_with(signal)
    }
}

#[derive(Debug)]
pub struct Reply {
    request: String,
    pub status: u16,
    pub headers: HashMap<String, String>,
    /// A body that is not JSON is a string.
    pub json: Value,
}

impl Reply {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}: {}", self.request, self.json);
        self
    }

    #[track_caller]
    pub fn refuses(self, status: u16, words: &str) -> Self {
        let reply = self.is(status);
        assert!(text(&reply.json["error"]).contains(words), "no {words:?} in {reply:?}");
        reply
    }

    /// `/pipelines/ID`
    #[track_caller]
    pub fn run(&self) -> String {
        format!("/pipelines/{}", text(&self.json["run"]))
    }
}

/// A reply whose body has not been read. As an iterator: the data of its server-sent events.
pub struct Stream {
    status: u16,
    headers: HashMap<String, String>,
    socket: BufReader<TcpStream>,
    unread: Vec<u8>,
}

impl Stream {
    fn read(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.socket.read_exact(&mut bytes).unwrap();
        bytes
    }

    /// Returns `None` at the end of the body. Panics if the connection breaks first.
    fn chunk(&mut self) -> Option<Vec<u8>> {
        let mut line = String::new();
        self.socket.read_line(&mut line).unwrap();
        let length = usize::from_str_radix(line.trim(), 16).expect("the connection broke");
        let (chunk, _line_end) = (self.read(length), self.read(2));
        (length > 0).then_some(chunk)
    }

    fn into_reply(mut self, request: String) -> Reply {
        let body = match self.headers.get("content-length") {
            Some(length) => self.read(length.parse().unwrap()),
            None => std::iter::from_fn(|| self.chunk()).flatten().collect(),
        };
        let json = match self.headers.get("content-type").is_some_and(|it| it.ends_with("/json")) {
            true => serde_json::from_slice(&body).unwrap(),
            false => String::from_utf8(body).unwrap().into(),
        };
        Reply { request, status: self.status, headers: self.headers, json }
    }

    /// Reads events up to and including the first of this type at this node.
    #[track_caller]
    pub fn until(&mut self, kind: &str, node: &str) -> Vec<Value> {
        let mut turns = Vec::<Value>::new();
        while !turns.last().is_some_and(|it| it["type"] == kind && it["node"] == node) {
            turns.push(self.next().expect("the stream ended first"));
        }
        turns
    }
}

impl Iterator for Stream {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        // Keep-alive comments prevent a read timeout, so a hang is detected by counting them.
        for _ in 0..4 {
            let end = loop {
                match memchr::memmem::find(&self.unread, b"\n\n") {
                    Some(end) => break end + 2,
                    None => {
                        let chunk = self.chunk()?;
                        self.unread.extend(chunk);
                    }
                }
            };
            let rest = self.unread.split_off(end);
            let event = String::from_utf8(std::mem::replace(&mut self.unread, rest)).unwrap();
            let field = |name| event.lines().find_map(|line| line.strip_prefix(name));
            if let Some(data) = field("data: ") {
                let turn: Value = serde_json::from_str(data).unwrap();
                assert_eq!(field("id: "), Some(turn["turn"].to_string().as_str()));
                return Some(turn);
            }
        }
        panic!("gave up waiting for an event")
    }
}
