//! A loopback stand-in for OpenAI's chat protocol, whose every reply differs.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use serde_json::json;

use crate::Result;
use crate::bench::Folder;
use crate::pipelines::reply;

/// Makes it the folder's default provider. It listens until the benchmark ends.
pub fn start(folder: &Folder) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let settings = json!({"api_base": format!("http://{}/v1", listener.local_addr()?)});
    let local = json!({"api": "openai-chat", "settings": settings, "models": {"worker": "words"}});
    let configuration = json!({"providers": {"default": "local", "local": local}});
    fs::write(folder.path.join("orchestra.yaml"), configuration.to_string())?;
    let replies = Arc::new(AtomicUsize::new(0));
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let replies = replies.clone();
            thread::spawn(move || serve(&stream, &replies));
        }
    });
    Ok(())
}

fn serve(mut stream: &TcpStream, replies: &AtomicUsize) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream);
    while let Some(length) = body_length(&mut reader)? {
        io::copy(&mut reader.by_ref().take(length), &mut io::sink())?;
        let text = reply(replies.fetch_add(1, Ordering::Relaxed)) + "\noutcome: success";
        let chunk = json!({
            "choices": [{"index": 0, "delta": {"content": text}, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": length / 4, "completion_tokens": text.len() / 4},
        });
        let body = format!("data: {chunk}\n\ndata: [DONE]\n\n");
        let head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream";
        let response = format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        stream.write_all(response.as_bytes())?;
    }
    Ok(())
}

/// Reads a request's head. `None` once the client has gone.
fn body_length(reader: &mut impl BufRead) -> io::Result<Option<u64>> {
    let mut length = 0;
    for line in reader.lines() {
        let line = line?.to_ascii_lowercase();
        if line.is_empty() {
            return Ok(Some(length));
        }
        if let Some(value) = line.strip_prefix("content-length:") {
            length = value.trim().parse().map_err(io::Error::other)?;
        }
    }
    Ok(None)
}
