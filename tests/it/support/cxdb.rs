//! A CXDB on loopback: the frames and the HTTP routes that the mirror uses. Like the real one, it
//! ignores idempotency keys, moves a context's head to whatever was appended last, and learns a
//! context's labels from its first turn. Unlike it, it objects to any byte that is out of place.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use bytes::{Buf, BufMut};
use serde_json::{Value, json};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mood {
    #[default]
    Well,
    /// A tenth of a second for each append.
    Slow,
    /// It reads, and never answers.
    Silent,
    /// It closes every connection.
    Down,
}

/// What befalls one append.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    LostRequest,
    LostReply,
    Refused,
    /// Neither stored nor answered until [`Cxdb::release`].
    Held,
}

#[derive(Clone, Debug)]
pub struct Turn {
    /// Without `dev.orchestra.`.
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
    /// In these two, an id is a place, from 1.
    turns: Vec<Turn>,
    heads: Vec<u64>,
    labels: Vec<(String, u64)>,
}

#[derive(Default)]
struct State {
    data: Data,
    mood: Mood,
    mishaps: HashMap<u32, Mishap>,
    is_holding: bool,
    connections: usize,
    closed: usize,
    restarts: usize,
    objections: Vec<String>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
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
                        let error = serve(&shared, stream).err();
                        let objection = error.filter(|it| it.kind() == io::ErrorKind::InvalidData);
                        let mut state = shared.lock();
                        state.objections.extend(objection.map(|it| it.to_string()));
                        state.closed += 1;
                    });
                }
            });
            address
        });
        Self { url: format!("http://{http}"), binary, shared }
    }

    /// Its section of `orchestra.yaml`.
    pub fn section(&self) -> Value {
        json!({"url": self.url, "binary": self.binary})
    }

    pub fn is(&self, mood: Mood) {
        self.shared.lock().mood = mood;
    }

    /// It befalls the next append of a run's turn of this number, once.
    pub fn at_turn(&self, number: u32, mishap: Mishap) {
        self.shared.lock().mishaps.insert(number, mishap);
    }

    pub fn is_holding(&self) -> bool {
        self.shared.lock().is_holding
    }

    pub fn release(&self) {
        self.shared.lock().is_holding = false;
        self.shared.released.notify_all();
    }

    /// Waits until it has dealt with all that clients which have gone left behind.
    pub fn settle(&self) {
        super::wait_until("CXDB's connections to close", || {
            let state = self.shared.lock();
            state.closed == state.connections
        });
    }

    /// Its connections and its data are gone.
    pub fn restart(&self) {
        let mut state = self.shared.lock();
        state.data = Data::default();
        state.restarts += 1;
    }

    pub fn connections(&self) -> usize {
        self.shared.lock().connections
    }

    /// Every turn that it has stored, whether or not a context leads to it.
    pub fn stored(&self) -> usize {
        self.shared.lock().data.turns.len()
    }

    /// The turns of each context that has a label.
    #[track_caller]
    pub fn contexts(&self) -> Vec<Vec<Turn>> {
        let state = self.shared.lock();
        assert!(state.objections.is_empty(), "{:#?}", state.objections);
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

fn require(holds: bool, what: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(objection(what)) }
}

fn objection(what: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.to_string())
}

struct Body<'a>(&'a [u8]);

impl<'a> Body<'a> {
    fn bytes(&mut self, count: usize) -> io::Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(|| objection("a frame is too short"))
    }

    fn number(&mut self, width: usize) -> io::Result<u64> {
        Ok(self.bytes(width)?.get_uint_le(width))
    }

    fn sized(&mut self, width: usize) -> io::Result<&'a [u8]> {
        let count = self.number(width)?;
        self.bytes(count as usize)
    }

    fn text(&mut self) -> io::Result<String> {
        String::from_utf8(self.sized(4)?.to_vec()).map_err(objection)
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// An error ends the connection.
    fn attend(&self, mut stream: &TcpStream) -> io::Result<()> {
        let mood = self.lock().mood;
        if mood == Mood::Silent {
            io::copy(&mut stream, &mut io::sink())?;
        }
        match mood {
            Mood::Well | Mood::Slow => Ok(()),
            Mood::Silent | Mood::Down => Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }

    fn serve_frames(&self, mut stream: TcpStream) -> io::Result<()> {
        let (restarts, mut last_request) = (self.lock().restarts, 0);
        loop {
            let mut header = [0; 16];
            stream.read_exact(&mut header)?;
            let mut header = Body(&header);
            let (size, kind) = (header.number(4)?, header.number(2)?);
            let (flags, request) = (header.number(2)?, header.number(8)?);
            require(size <= 64 << 20 && flags == 0, "a frame's size or flags")?;
            require(request > last_request, "a request's id is used again")?;
            require((kind == 1) == (last_request == 0), "HELLO comes first, and once")?;
            last_request = request;
            let mut body = vec![0; size as usize];
            stream.read_exact(&mut body)?;
            self.attend(&stream)?;
            if self.lock().restarts != restarts {
                return Ok(());
            }
            let mut body = Body(&body);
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
                _ => return Err(objection(format!("a frame of type {kind}"))),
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

    fn append(&self, body: &mut Body) -> io::Result<(u16, Vec<u8>)> {
        let (context, parent, kind) = (body.number(8)?, body.number(8)?, body.text()?);
        require((body.number(4)?, body.number(4)?) == (1, 1), "version 1, in MessagePack")?;
        let (compression, length, hash) = (body.number(4)?, body.number(4)?, body.bytes(32)?);
        let bytes = match (compression, body.sized(4)?) {
            (0, bytes) => bytes.to_vec(),
            (1, bytes) => zstd::decode_all(bytes).map_err(objection)?,
            _ => return Err(objection("an unknown compression")),
        };
        let key = body.text()?;
        require(bytes.len() as u64 == length, "the uncompressed length")?;
        require(blake3::hash(&bytes).as_bytes() == hash, "the hash")?;
        let mut rest = &bytes[..];
        let payload = rmpv::decode::read_value(&mut rest).map_err(objection)?;
        require(rest.is_empty(), "bytes after the payload")?;

        if self.lock().mood == Mood::Slow {
            std::thread::sleep(Duration::from_millis(100));
        }
        let mut state = self.lock();
        state.data.head(context)?;
        require(parent == 0 || state.data.turn(parent).is_some(), "an unknown parent")?;
        let parent = if parent == 0 { state.data.heads[context as usize - 1] } else { parent };
        let depth = state.data.turn(parent).map_or(0, |it| it.depth + 1);
        let mishap = state.mishaps.remove(&(depth + 1));
        match mishap {
            Some(Mishap::LostRequest) => return Err(io::ErrorKind::ConnectionAborted.into()),
            Some(Mishap::Refused) => {
                let why = b"the disk is full";
                let lengths = [500, why.len() as u32].map(u32::to_le_bytes);
                return Ok((255, [lengths.as_flattened(), why].concat()));
            }
            Some(Mishap::Held) => {
                state.is_holding = true;
                state = self.released.wait_while(state, |it| it.is_holding).unwrap();
            }
            Some(Mishap::LostReply) | None => {}
        }

        let store = &mut state.data;
        let bundle = store.bundle.as_ref().ok_or_else(|| objection("a turn before its type"))?;
        let data = project(&serde_json::from_slice(bundle)?, &kind, &payload)?;
        let labels = tagged(&payload, 30).and_then(|it| tagged(it, 3)?.as_array());
        require(labels.is_some() == (depth == 0), "labels belong in the first turn")?;
        let labels = labels.into_iter().flatten().filter_map(rmpv::Value::as_str);
        store.labels.extend(labels.map(|label| (label.to_owned(), context)));
        let kind = kind.strip_prefix("dev.orchestra.").ok_or_else(|| objection(&kind))?.to_owned();
        let is_compressed = compression == 1;
        store.turns.push(Turn { kind, key, is_compressed, payload, data, parent, depth });
        store.heads[context as usize - 1] = store.turns.len() as u64;
        if mishap == Some(Mishap::LostReply) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        Ok((5, [&store.head(context)?, hash].concat()))
    }

    fn serve_http(&self, stream: TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(&stream);
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body)?;
        self.attend(&stream)?;
        let Some((method, rest)) = head.first().and_then(|line| line.split_once(' ')) else {
            return Ok(());
        };
        let path = rest.trim_end_matches(" HTTP/1.1");
        let url = reqwest::Url::parse(&format!("http://cxdb{path}")).map_err(objection)?;
        let data = &mut self.lock().data;
        let (status, reply) = match (method, url.path().strip_prefix("/v1/registry/bundles/")) {
            ("PUT", Some(id)) => {
                let bundle: Value = serde_json::from_slice(&body).map_err(objection)?;
                require(bundle["bundle_id"] == id && bundle["registry_version"] == 1, "bundle")?;
                let earlier = data.bundle.replace(body.clone());
                require(earlier.as_ref().is_none_or(|it| *it == body), "the bundle changed")?;
                match earlier {
                    Some(_) => (204, String::new()),
                    None => (201, json!({"bundle_id": id}).to_string()),
                }
            }
            ("GET", _) if url.path() == "/v1/contexts/search" => {
                let query = url.query_pairs().find(|(name, _)| name == "q").unwrap_or_default().1;
                let label = query.strip_prefix("label = \"").and_then(|it| it.strip_suffix('"'));
                let label = label.ok_or_else(|| objection(&query))?;
                let found = data.labels.iter().filter(|it| it.0 == label);
                let found: Value =
                    found.map(|it| json!({"context_id": it.1.to_string()})).collect();
                (200, json!({"contexts": found}).to_string())
            }
            _ => (404, json!({"error": {"code": 404, "message": "route"}}).to_string()),
        };
        let head = format!("HTTP/1.1 {status} Status\r\nconnection: close\r\n");
        (&stream)
            .write_all(format!("{head}content-length: {}\r\n\r\n{reply}", reply.len()).as_bytes())
    }
}

impl Data {
    fn turn(&self, id: u64) -> Option<&Turn> {
        self.turns.get((id as usize).checked_sub(1)?)
    }

    fn head(&self, context: u64) -> io::Result<Vec<u8>> {
        let head = (context as usize).checked_sub(1).and_then(|place| self.heads.get(place));
        let head = *head.ok_or_else(|| objection("an unknown context"))?;
        let depth = self.turn(head).map_or(0, |it| it.depth);
        Ok([&context.to_le_bytes()[..], &head.to_le_bytes(), &depth.to_le_bytes()].concat())
    }
}

pub fn tagged(map: &rmpv::Value, tag: u64) -> Option<&rmpv::Value> {
    map.as_map()?.iter().find(|(key, _)| key.as_u64() == Some(tag)).map(|(_, value)| value)
}

/// CXDB shows a value of the wrong type as null, and hides an unknown tag. Here both are errors.
fn project(bundle: &Value, kind: &str, payload: &rmpv::Value) -> io::Result<Value> {
    let fields = &bundle["types"][kind]["versions"]["1"]["fields"];
    let entries = payload.as_map().ok_or_else(|| objection(format!("{kind}: {payload}")))?;
    let entries = entries.iter().filter(|(tag, _)| tag.as_u64() != Some(30));
    let named = entries.map(|(tag, value)| {
        let field = &fields[tag.to_string()];
        let name = field["name"].as_str().ok_or_else(|| objection(format!("{kind}: tag {tag}")))?;
        Ok((name, typed(bundle, field, value)?))
    });
    named.collect()
}

fn typed(bundle: &Value, field: &Value, value: &rmpv::Value) -> io::Result<Value> {
    let fits = match (field["type"].as_str().or(field.as_str()), value.as_array()) {
        (Some("ref"), _) => return project(bundle, field["ref"].as_str().unwrap_or("?"), value),
        (Some("array"), Some(items)) => {
            return items.iter().map(|it| typed(bundle, &field["items"], it)).collect();
        }
        (Some("string"), _) => value.is_str(),
        (Some("u32"), _) => value.as_u64().is_some_and(|it| u32::try_from(it).is_ok()),
        (Some("u64" | "unix_ms"), _) => value.is_u64(),
        (Some("f64"), _) => value.is_f64(),
        (Some("bool"), _) => value.is_bool(),
        (kind, _) => kind == Some("any"),
    };
    require(fits, &format!("{value} is not {field}"))?;
    Ok(untyped(value))
}

fn untyped(value: &rmpv::Value) -> Value {
    match value {
        rmpv::Value::Boolean(flag) => json!(flag),
        rmpv::Value::Integer(it) => it.as_i64().map_or(json!(it.as_u64()), Value::from),
        rmpv::Value::F64(it) => json!(it),
        rmpv::Value::String(text) => json!(text.as_str()),
        rmpv::Value::Array(items) => items.iter().map(untyped).collect(),
        rmpv::Value::Map(entries) => {
            entries.iter().map(|(key, it)| (key.as_str().unwrap_or("?"), untyped(it))).collect()
        }
        _ => Value::Null,
    }
}
