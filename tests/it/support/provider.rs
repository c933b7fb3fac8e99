//! A fake model provider on loopback that sends prepared answers, in any protocol. HTTP is written
//! by hand, so that an answer can break off or stall at any byte.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Project;

pub const KEY: &str = "sk-planted-0123456789abcdef";

/// The words with which an agent step's prompt asks for a verdict that no edge reads.
pub const VERDICT_REQUEST: &str = "End your last reply with a verdict";

/// Appends a `success` verdict to `text`, unless `text` is blank or already has a verdict.
pub fn with_verdict(text: &str) -> String {
    if text.trim().is_empty() || text.to_lowercase().contains("outcome") {
        return text.to_owned();
    }
    format!("{text}\n{}", json!({"outcome": "success"}))
}

pub fn unique(prefix: &str) -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    format!("{prefix}_{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Api {
    Anthropic,
    Responses,
    Chat,
}

pub const APIS: [Api; 3] = [Api::Anthropic, Api::Responses, Api::Chat];

impl Api {
    pub fn name(self) -> &'static str {
        match self {
            Self::Anthropic => "anthropic",
            Self::Responses => "openai-responses",
            Self::Chat => "openai-chat",
        }
    }

    /// The events of a whole reply: 1,000 tokens in, 400 of them cached, and 50 out.
    pub fn events(self, text: &str, cut_at_limit: bool) -> Vec<Value> {
        let (first, second) = text.split_at(text.floor_char_boundary(text.len() / 2));
        let deltas = [first, second].map(|text| match self {
            Self::Anthropic => json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}),
            Self::Responses => json!({"type": "response.output_text.delta", "delta": text}),
            Self::Chat => json!({"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": null}]}),
        });
        let (before, after) = match self {
            Self::Anthropic => (
                vec![
                    json!({"type": "message_start", "message": {"id": unique("msg"), "role": "assistant", "model": "claude-sonnet-5-6", "content": [], "usage": {"input_tokens": 600, "cache_read_input_tokens": 400, "output_tokens": 1}}}),
                    json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
                ],
                vec![
                    json!({"type": "content_block_stop", "index": 0}),
                    json!({"type": "message_delta", "delta": {"stop_reason": if cut_at_limit { "max_tokens" } else { "end_turn" }}, "usage": {"output_tokens": 50}}),
                    json!({"type": "message_stop"}),
                ],
            ),
            Self::Responses => (
                vec![
                    json!({"type": "response.created", "response": {"usage": null, "error": null}}),
                ],
                vec![json!({
                    "type": if cut_at_limit { "response.incomplete" } else { "response.completed" },
                    "response": {
                        "id": "response",
                        "incomplete_details": cut_at_limit.then(|| json!({"reason": "max_output_tokens"})),
                        "output": [{"type": "message", "role": "assistant", "phase": "final_answer", "content": [{"type": "output_text", "text": text}]}],
                        "usage": {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 400}, "output_tokens": 50, "total_tokens": 1050},
                    },
                })],
            ),
            Self::Chat => (
                vec![
                    json!({"choices": [{"index": 0, "delta": {"role": "assistant", "content": null}}]}),
                ],
                vec![
                    json!({"choices": [{"index": 0, "delta": {}, "finish_reason": if cut_at_limit { "length" } else { "stop" }}]}),
                    json!({"choices": [], "usage": {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 400}, "completion_tokens": 50}}),
                    json!("[DONE]"),
                ],
            ),
        };
        before.into_iter().chain(deltas).chain(after).collect()
    }

    /// An answer with this text. Like a real model, it adds a verdict if the request asks for one.
    pub fn says(self, text: &str) -> Answer {
        self.says_only(text).or_if_asked_for_a_verdict(self.says_only(&with_verdict(text)))
    }

    pub fn says_only(self, text: &str) -> Answer {
        Answer::stream(self.events(text, false))
    }

    /// The events of a reply, up to the middle of its text.
    pub fn beginning(self) -> Vec<Value> {
        let count = if self == Self::Anthropic { 3 } else { 2 };
        self.events("half of a reply", false)[..count].to_vec()
    }
}

#[derive(Clone, Default)]
pub struct Answer {
    head: String,
    parts: Vec<String>,
    gap: Duration,
    hangs: bool,
    if_asked_for_a_verdict: Option<Box<Answer>>,
}

impl Answer {
    pub fn stream(events: Vec<Value>) -> Self {
        let parts = events.iter().map(|event| match (event.as_str(), event["type"].as_str()) {
            (Some(comment), _) if comment.starts_with(':') => format!("{comment}\n\n"),
            (Some(raw), _) => format!("data: {raw}\n\n"),
            (_, Some(kind)) => format!("event: {kind}\ndata: {event}\n\n"),
            _ => format!("data: {event}\n\n"),
        });
        let head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n".to_owned();
        Self { head, parts: parts.collect(), ..Self::default() }
    }

    pub fn json(status: u16, body: Value) -> Self {
        let head = format!("HTTP/1.1 {status} Status\r\ncontent-type: application/json\r\n");
        Self { head, parts: vec![body.to_string()], ..Self::default() }
    }

    pub fn error(status: u16, kind: &str, message: &str) -> Self {
        Self::json(status, json!({"error": {"type": kind, "message": message}}))
    }

    /// An answer with no bytes at all, not even a status line.
    pub fn nothing() -> Self {
        Self::default()
    }

    pub fn header(self, line: &str) -> Self {
        Self { head: format!("{}{line}\r\n", self.head), ..self }
    }

    pub fn with_gaps_of(self, gap: Duration) -> Self {
        Self { gap, ..self }
    }

    /// Keeps the connection open until the client gives up.
    pub fn then_silence(self) -> Self {
        Self { hangs: true, ..self }
    }

    pub fn or_if_asked_for_a_verdict(self, other: Self) -> Self {
        Self { if_asked_for_a_verdict: Some(Box::new(other)), ..self }
    }

    fn in_reply_to(mut self, request: &Request) -> Self {
        if let Some(other) = self.if_asked_for_a_verdict.take()
            && request.holds(VERDICT_REQUEST)
        {
            self.parts = other.parts;
        }
        self
    }

    fn send(&self, mut stream: TcpStream) -> std::io::Result<()> {
        if !self.head.is_empty() {
            write!(stream, "{}connection: close\r\n\r\n", self.head)?;
        }
        for part in &self.parts {
            std::thread::sleep(self.gap);
            stream.write_all(part.as_bytes())?;
        }
        if self.hangs { stream.read_exact(&mut [0]) } else { Ok(()) }
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: Value,
    pub at: Instant,
}

impl Request {
    fn read(stream: &TcpStream) -> Option<Self> {
        let mut reader = BufReader::new(stream);
        let mut lines =
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let path = lines.next()?.split(' ').nth(1)?.to_owned();
        let header = |line: String| {
            line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        };
        let headers: HashMap<_, _> = lines.filter_map(header).collect();
        let mut body = vec![0; headers.get("content-length")?.parse().ok()?];
        reader.read_exact(&mut body).ok()?;
        Some(Self { path, headers, body: serde_json::from_slice(&body).ok()?, at: Instant::now() })
    }
}

pub struct Provider {
    pub address: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Provider {
    /// Starts a provider that sends these answers in order, and then repeats the last.
    pub fn answering(answers: impl Into<Vec<Answer>>) -> Self {
        let answers = answers.into();
        Self::responding(move |earlier, _| answers[earlier.min(answers.len() - 1)].clone())
    }

    /// Starts a provider that calls `respond` with the number of earlier requests and the request.
    pub fn responding(mut respond: impl FnMut(usize, &Request) -> Answer + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = requests.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let Some(request) = Request::read(&stream) else { continue };
                let mut seen = seen.lock().unwrap();
                let answer = respond(seen.len(), &request).in_reply_to(&request);
                seen.push(request);
                std::thread::spawn(move || answer.send(stream));
            }
        });
        Self { address, requests }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// The provider's section of `orchestra.yaml`.
    pub fn section(&self, api: Api) -> Value {
        json!({
            "api": api.name(),
            "settings": {"api_base": format!("{}/v1", self.address), "api_key_env": "TEST_KEY", "retries": 1},
            "models": {"smart": "big", "worker": "mid", "cheap": "small"},
        })
    }

    /// A configuration in which this is the default provider, named `test`.
    pub fn config(&self, api: Api) -> Value {
        json!({
            "providers": {"default": "test", "test": self.section(api)},
            "prices": {"mid": {"input": 10, "output": 100}},
        })
    }
}

impl Project {
    pub fn configured(self, config: Value) -> Self {
        self.file("orchestra.yaml", format!("{config:#}")).env("TEST_KEY", KEY)
    }

    /// A project with one LLM step, `ask`.
    pub fn asking(config: Value) -> Self {
        Self::with(
            "ask [prompt=\"Please say something about the weather today.\"]; start -> ask -> exit",
        )
        .configured(config)
    }
}
