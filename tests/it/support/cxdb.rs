//! A fake CXDB on loopback, with the binary frames and the HTTP routes that the export uses.
//!
//! Like the real server, it ignores idempotency keys, moves a context's head to the last appended
//! turn, and takes a context's labels from its first turn. Unlike the real server, it records every
//! protocol violation, and [`Cxdb::contexts`] then fails the test.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, put};
use axum::{Json, Router};
use bytes::{Buf, BufMut, Bytes};
use serde_json::{Value, json};

use super::http::{Disconnect, serve_connection};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Health {
    #[default]
    Healthy,
    /// Each append takes a tenth of a second.
    Slow,
    /// The server reads requests and never answers.
    Silent,
    /// The server closes every connection.
    Down,
}

/// A fault to inject into one append.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    LostRequest,
    LostReply,
    Refused,
    /// Neither stored nor answered until [`Cxdb::release`].
    Held,
}

#[derive(Clone, Debug)]
pub struct Turn {
    /// The type's name, without the prefix `dev.orchestra.`.
    pub kind: String,
    pub key: String,
    pub is_compressed: bool,
    pub payload: rmpv::Value,
    /// The payload, with the names that the registered bundle gives its tags.
    pub data: Value,
    parent: u64,
    depth: u32,
}

#[derive(Default)]
struct Data {
    bundle: Option<Vec<u8>>,
    /// The id of a turn is its index here plus 1.
    turns: Vec<Turn>,
    /// The id of each context's head turn. The id of a context is its index here plus 1.
    heads: Vec<u64>,
    labels: Vec<(String, u64)>,
}

#[derive(Default)]
struct ServerState {
    data: Data,
    health: Health,
    faults: HashMap<u32, Fault>,
    is_holding: bool,
    connections: usize,
    closed: usize,
    restarts: usize,
    violations: Vec<String>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<ServerState>,
    released: Condvar,
}

pub struct Cxdb {
    pub url: String,
    pub binary: String,
    shared: Arc<Shared>,
}

impl Cxdb {
    pub fn start() -> Self {
        let shared = Arc::<Shared>::default();
        let [http, binary] = [Shared::serve_http, Shared::serve_frames].map(|serve| {
            let (listener, shared) = (TcpListener::bind("127.0.0.1:0").unwrap(), shared.clone());
            let address = listener.local_addr().unwrap().to_string();
            std::thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let shared = shared.clone();
                    shared.lock().connections += 1;
                    std::thread::spawn(move || {
                        let error = serve(shared.clone(), stream).err();
                        let violation = error.filter(|it| it.kind() == io::ErrorKind::InvalidData);
                        let mut state = shared.lock();
                        state.violations.extend(violation.map(|it| it.to_string()));
                        state.closed += 1;
                    });
                }
            });
            address
        });
        Self { url: format!("http://{http}"), binary, shared }
    }

    /// The server's section of `orchestra.yaml`.
    pub fn section(&self) -> Value {
        json!({"url": self.url, "binary": self.binary})
    }

    pub fn is(&self, health: Health) {
        self.shared.lock().health = health;
    }

    /// Injects a fault, once, into the next append of the turn with this number.
    pub fn at_turn(&self, number: u32, fault: Fault) {
        self.shared.lock().faults.insert(number, fault);
    }

    pub fn is_holding(&self) -> bool {
        self.shared.lock().is_holding
    }

    pub fn release(&self) {
        self.shared.lock().is_holding = false;
        self.shared.released.notify_all();
    }

    /// Waits until the server has handled everything that disconnected clients had sent.
    pub fn settle(&self) {
        super::wait_until("CXDB's connections to close", || {
            let state = self.shared.lock();
            state.closed == state.connections
        });
    }

    /// Simulates a restart that loses all connections and all data.
    pub fn restart(&self) {
        let mut state = self.shared.lock();
        state.data = Data::default();
        state.restarts += 1;
    }

    pub fn connections(&self) -> usize {
        self.shared.lock().connections
    }

    /// The number of stored turns, including those that no context leads to.
    pub fn stored(&self) -> usize {
        self.shared.lock().data.turns.len()
    }

    /// The turns of each context that has a label.
    #[track_caller]
    pub fn contexts(&self) -> Vec<Vec<Turn>> {
        let state = self.shared.lock();
        assert!(state.violations.is_empty(), "{:#?}", state.violations);
        let data = &state.data;
        let chain = |context: u64| {
            let head = data.turn(data.heads[context as usize - 1]);
            let mut turns: Vec<_> =
                std::iter::successors(head, |it| data.turn(it.parent)).cloned().collect();
            turns.reverse();
            turns
        };
        data.labels.iter().map(|(_, context)| chain(*context)).collect()
    }
}

fn require(condition: bool, what: &str) -> io::Result<()> {
    if condition { Ok(()) } else { Err(violation(what)) }
}

fn violation(what: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.to_string())
}

struct FrameReader<'a>(&'a [u8]);

impl<'a> FrameReader<'a> {
    fn bytes(&mut self, count: usize) -> io::Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(|| violation("a frame is too short"))
    }

    fn number(&mut self, width: usize) -> io::Result<u64> {
        Ok(self.bytes(width)?.get_uint_le(width))
    }

    fn sized(&mut self, width: usize) -> io::Result<&'a [u8]> {
        let count = self.number(width)?;
        self.bytes(count as usize)
    }

    fn text(&mut self) -> io::Result<String> {
        String::from_utf8(self.sized(4)?.to_vec()).map_err(violation)
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, ServerState> {
        self.state.lock().unwrap()
    }

    /// Applies the server's health to a binary connection. An error closes the connection.
    fn check_health(&self, mut stream: &TcpStream) -> io::Result<()> {
        let health = self.lock().health;
        if health == Health::Silent {
            io::copy(&mut stream, &mut io::sink())?;
        }
        match health {
            Health::Healthy | Health::Slow => Ok(()),
            Health::Silent | Health::Down => Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }

    fn serve_frames(self: Arc<Self>, mut stream: TcpStream) -> io::Result<()> {
        let (restarts, mut last_request) = (self.lock().restarts, 0);
        loop {
            let mut header = [0; 16];
            stream.read_exact(&mut header)?;
            let mut header = FrameReader(&header);
            let (size, kind) = (header.number(4)?, header.number(2)?);
            let (flags, request) = (header.number(2)?, header.number(8)?);
            require(size <= 64 << 20 && flags == 0, "a frame's size or flags")?;
            require(request > last_request, "a request's id is used again")?;
            require((kind == 1) == (last_request == 0), "HELLO comes first, and once")?;
            last_request = request;
            let mut body = vec![0; size as usize];
            stream.read_exact(&mut body)?;
            self.check_health(&stream)?;
            if self.lock().restarts != restarts {
                return Ok(());
            }
            let mut body = FrameReader(&body);
            let (kind, reply) = match kind {
                1 => {
                    require(body.number(2)? == 1, "the protocol's version")?;
                    require(body.sized(2)? == b"orchestra", "the client's tag")?;
                    body.sized(4)?;
                    (1, [&7u64.to_le_bytes()[..], &1u16.to_le_bytes()].concat())
                }
                2 => {
                    require(body.number(8)? == 0, "a new context has a base")?;
                    let data = &mut self.lock().data;
                    data.heads.push(0);
                    (2, data.head(data.heads.len() as u64)?)
                }
                4 => (4, self.lock().data.head(body.number(8)?)?),
                5 => self.append(&mut body)?,
                _ => return Err(violation(format!("a frame of type {kind}"))),
            };
            require(body.0.is_empty(), "a frame is too long")?;
            let mut frame = Vec::new();
            frame.put_u32_le(reply.len() as u32);
            frame.put_u16_le(kind);
            frame.put_u16_le(0);
            frame.put_u64_le(request);
            frame.put_slice(&reply);
            stream.write_all(&frame)?;
        }
    }

    fn append(&self, body: &mut FrameReader) -> io::Result<(u16, Vec<u8>)> {
        let (context, parent, kind) = (body.number(8)?, body.number(8)?, body.text()?);
        require((body.number(4)?, body.number(4)?) == (1, 1), "version 1, in MessagePack")?;
        let (compression, length, hash) = (body.number(4)?, body.number(4)?, body.bytes(32)?);
        let bytes = match (compression, body.sized(4)?) {
            (0, bytes) => bytes.to_vec(),
            (1, bytes) => zstd::decode_all(bytes).map_err(violation)?,
            _ => return Err(violation("an unknown compression")),
        };
        let key = body.text()?;
        require(bytes.len() as u64 == length, "the uncompressed length")?;
        require(blake3::hash(&bytes).as_bytes() == hash, "the hash")?;
        let mut rest = &bytes[..];
        let payload = rmpv::decode::read_value(&mut rest).map_err(violation)?;
        require(rest.is_empty(), "bytes after the payload")?;

        if self.lock().health == Health::Slow {
            std::thread::sleep(Duration::from_millis(100));
        }
        let mut state = self.lock();
        state.data.head(context)?;
        require(parent == 0 || state.data.turn(parent).is_some(), "an unknown parent")?;
        let parent = if parent == 0 { state.data.heads[context as usize - 1] } else { parent };
        let depth = state.data.turn(parent).map_or(0, |it| it.depth + 1);
        let fault = state.faults.remove(&(depth + 1));
        match fault {
            Some(Fault::LostRequest) => return Err(io::ErrorKind::ConnectionAborted.into()),
            Some(Fault::Refused) => {
                let why = b"the disk is full";
                let lengths = [500, why.len() as u32].map(u32::to_le_bytes);
                return Ok((255, [lengths.as_flattened(), why].concat()));
            }
            Some(Fault::Held) => {
                state.is_holding = true;
                state = self.released.wait_while(state, |it| it.is_holding).unwrap();
            }
            Some(Fault::LostReply) | None => {}
        }

        let store = &mut state.data;
        let bundle = store.bundle.as_ref().ok_or_else(|| violation("a turn before its type"))?;
        let data = decode_payload(&serde_json::from_slice(bundle)?, &kind, &payload)?;
        let labels = tagged(&payload, 30).and_then(|it| tagged(it, 3)?.as_array());
        require(labels.is_some() == (depth == 0), "labels belong in the first turn")?;
        let labels = labels.into_iter().flatten().filter_map(rmpv::Value::as_str);
        store.labels.extend(labels.map(|label| (label.to_owned(), context)));
        let kind = kind.strip_prefix("dev.orchestra.").ok_or_else(|| violation(&kind))?.to_owned();
        let is_compressed = compression == 1;
        store.turns.push(Turn { kind, key, is_compressed, payload, data, parent, depth });
        store.heads[context as usize - 1] = store.turns.len() as u64;
        if fault == Some(Fault::LostReply) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        Ok((5, [&store.head(context)?, hash].concat()))
    }

    fn serve_http(self: Arc<Self>, stream: TcpStream) -> io::Result<()> {
        let router = Router::new()
            .route("/v1/registry/bundles/{id}", put(register_bundle))
            .route("/v1/contexts/search", get(search_contexts))
            .fallback(unknown_route)
            .with_state(self);
        serve_connection(stream, router)
    }

    /// Answers an HTTP request with `handle`, unless the server is silent or down. An error from
    /// `handle` is recorded as a violation.
    async fn respond(&self, handle: impl FnOnce(&mut Data) -> io::Result<Response>) -> Response {
        let health = self.lock().health;
        match health {
            Health::Healthy | Health::Slow => {}
            Health::Silent => return std::future::pending().await,
            Health::Down => return Disconnect.into_response(),
        }
        let mut state = self.lock();
        handle(&mut state.data).unwrap_or_else(|error| {
            state.violations.push(error.to_string());
            Disconnect.into_response()
        })
    }
}

async fn register_bundle(
    State(shared): State<Arc<Shared>>,
    Path(id): Path<String>,
    body: Bytes,
) -> Response {
    let register = |data: &mut Data| {
        let bundle: Value = serde_json::from_slice(&body).map_err(violation)?;
        require(bundle["bundle_id"] == id && bundle["registry_version"] == 1, "bundle")?;
        match data.bundle.replace(body.to_vec()) {
            None => Ok((StatusCode::CREATED, Json(json!({"bundle_id": id}))).into_response()),
            Some(earlier) if earlier == body => Ok(StatusCode::NO_CONTENT.into_response()),
            Some(_) => Err(violation("the bundle changed")),
        }
    };
    shared.respond(register).await
}

async fn search_contexts(
    State(shared): State<Arc<Shared>>,
    Query(parameters): Query<HashMap<String, String>>,
) -> Response {
    let search = |data: &mut Data| {
        let query = parameters.get("q").map_or("", String::as_str);
        let label = query.strip_prefix("label = \"").and_then(|rest| rest.strip_suffix('"'));
        let label = label.ok_or_else(|| violation(query))?;
        let found = data.labels.iter().filter(|(name, _)| name == label);
        let found: Value =
            found.map(|(_, context)| json!({"context_id": context.to_string()})).collect();
        Ok(Json(json!({"contexts": found})).into_response())
    };
    shared.respond(search).await
}

async fn unknown_route(State(shared): State<Arc<Shared>>) -> Response {
    let body = json!({"error": {"code": 404, "message": "route"}});
    shared.respond(|_| Ok((StatusCode::NOT_FOUND, Json(body)).into_response())).await
}

impl Data {
    fn turn(&self, id: u64) -> Option<&Turn> {
        self.turns.get((id as usize).checked_sub(1)?)
    }

    fn head(&self, context: u64) -> io::Result<Vec<u8>> {
        let head = (context as usize).checked_sub(1).and_then(|index| self.heads.get(index));
        let head = *head.ok_or_else(|| violation("an unknown context"))?;
        let depth = self.turn(head).map_or(0, |it| it.depth);
        Ok([&context.to_le_bytes()[..], &head.to_le_bytes(), &depth.to_le_bytes()].concat())
    }
}

pub fn tagged(map: &rmpv::Value, tag: u64) -> Option<&rmpv::Value> {
    map.as_map()?.iter().find(|(key, _)| key.as_u64() == Some(tag)).map(|(_, value)| value)
}

/// CXDB shows a value of the wrong type as null, and hides an unknown tag. Here both are errors.
fn decode_payload(bundle: &Value, kind: &str, payload: &rmpv::Value) -> io::Result<Value> {
    let fields = &bundle["types"][kind]["versions"]["1"]["fields"];
    let entries = payload.as_map().ok_or_else(|| violation(format!("{kind}: {payload}")))?;
    let entries = entries.iter().filter(|(tag, _)| tag.as_u64() != Some(30));
    let named = entries.map(|(tag, value)| {
        let field = &fields[tag.to_string()];
        let name = field["name"].as_str().ok_or_else(|| violation(format!("{kind}: tag {tag}")))?;
        Ok((name, decode_field(bundle, field, value)?))
    });
    named.collect()
}

fn decode_field(bundle: &Value, field: &Value, value: &rmpv::Value) -> io::Result<Value> {
    let fits = match (field["type"].as_str().or(field.as_str()), value.as_array()) {
        (Some("ref"), _) => {
            return decode_payload(bundle, field["ref"].as_str().unwrap_or("?"), value);
        }
        (Some("array"), Some(items)) => {
            return items.iter().map(|it| decode_field(bundle, &field["items"], it)).collect();
        }
        (Some("string"), _) => value.is_str(),
        (Some("u32"), _) => value.as_u64().is_some_and(|it| u32::try_from(it).is_ok()),
        (Some("u64" | "unix_ms"), _) => value.is_u64(),
        (Some("f64"), _) => value.is_f64(),
        (Some("bool"), _) => value.is_bool(),
        (kind, _) => kind == Some("any"),
    };
    require(fits, &format!("{value} is not {field}"))?;
    Ok(to_json(value))
}

fn to_json(value: &rmpv::Value) -> Value {
    match value {
        rmpv::Value::Boolean(flag) => json!(flag),
        rmpv::Value::Integer(it) => it.as_i64().map_or(json!(it.as_u64()), Value::from),
        rmpv::Value::F64(it) => json!(it),
        rmpv::Value::String(text) => json!(text.as_str()),
        rmpv::Value::Array(items) => items.iter().map(to_json).collect(),
        rmpv::Value::Map(entries) => {
            entries.iter().map(|(key, it)| (key.as_str().unwrap_or("?"), to_json(it))).collect()
        }
        _ => Value::Null,
    }
}
