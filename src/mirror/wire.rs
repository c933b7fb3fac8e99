//! CXDB's binary protocol: little-endian frames over TCP, one request at a time.

use std::io;

use bytes::{Buf, BufMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const HELLO: u16 = 1;
const CREATE_CONTEXT: u16 = 2;
const GET_HEAD: u16 = 4;
const APPEND_TURN: u16 = 5;
const ERROR: u16 = 255;

const MESSAGE_PACK: u32 = 1;
const ZSTD: u32 = 1;
const SMALLEST_COMPRESSED: usize = 1024;
/// No reply to these requests comes near it.
const LONGEST_REPLY: u32 = 64 * 1024;

/// Where a context stands.
#[derive(Clone, Copy)]
pub(super) struct Tip {
    pub context: u64,
    /// Zero in an empty context.
    turn: u64,
    pub length: u64,
}

pub(super) struct Connection {
    stream: TcpStream,
    requests: u64,
}

impl Connection {
    pub async fn open(address: &str) -> io::Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let mut connection = Self { stream, requests: 0 };
        // As the server reads it. Its documentation gives these two fields 32 bits.
        let (tag, mut hello) = (b"orchestra", Vec::new());
        hello.put_u16_le(1);
        hello.put_u16_le(tag.len() as u16);
        hello.put_slice(tag);
        hello.put_u32_le(0);
        connection.call(HELLO, &hello).await?;
        Ok(connection)
    }

    pub async fn create_context(&mut self) -> io::Result<Tip> {
        tip(&self.call(CREATE_CONTEXT, &0u64.to_le_bytes()).await?)
    }

    pub async fn tip_of(&mut self, context: u64) -> io::Result<Tip> {
        tip(&self.call(GET_HEAD, &context.to_le_bytes()).await?)
    }

    /// It names its parent, because CXDB ignores idempotency keys. So a frame that arrives late or
    /// twice becomes a sibling of its twin, and never a second copy in the context.
    pub async fn append(
        &mut self,
        after: Tip,
        kind: (&str, u32),
        payload: &[u8],
        key: &str,
    ) -> io::Result<Tip> {
        let compressed = (payload.len() >= SMALLEST_COMPRESSED)
            .then(|| zstd::bulk::compress(payload, 3))
            .transpose()?;
        let mut body = Vec::new();
        body.put_u64_le(after.context);
        body.put_u64_le(after.turn);
        put_sized(&mut body, kind.0.as_bytes())?;
        body.put_u32_le(kind.1);
        body.put_u32_le(MESSAGE_PACK);
        body.put_u32_le(if compressed.is_some() { ZSTD } else { 0 });
        body.put_u32_le(length(payload)?);
        body.put_slice(blake3::hash(payload).as_bytes());
        put_sized(&mut body, compressed.as_deref().unwrap_or(payload))?;
        put_sized(&mut body, key.as_bytes())?;
        let now = tip(&self.call(APPEND_TURN, &body).await?)?;
        if now.length != after.length + 1 {
            return Err(io::Error::other("something else is writing to the run's context"));
        }
        Ok(now)
    }

    async fn call(&mut self, kind: u16, body: &[u8]) -> io::Result<Vec<u8>> {
        self.requests += 1;
        let mut frame = Vec::with_capacity(16 + body.len());
        frame.put_u32_le(length(body)?);
        frame.put_u16_le(kind);
        frame.put_u16_le(0);
        frame.put_u64_le(self.requests);
        frame.put_slice(body);
        self.stream.write_all(&frame).await?;
        // CXDB writes a reply in pieces, and holds each back until the last is acknowledged: 40 ms.
        #[cfg(target_os = "linux")]
        self.stream.set_quickack(true)?;
        let mut header = [0; 16];
        self.stream.read_exact(&mut header).await.map_err(closed)?;
        let mut header = &header[..];
        let (size, answered, _flags, request) =
            (header.get_u32_le(), header.get_u16_le(), header.get_u16_le(), header.get_u64_le());
        if size > LONGEST_REPLY || request != self.requests || ![kind, ERROR].contains(&answered) {
            return Err(io::Error::other("it does not speak CXDB's binary protocol"));
        }
        let mut reply = vec![0; size as usize];
        self.stream.read_exact(&mut reply).await.map_err(closed)?;
        if answered == ERROR {
            return Err(io::Error::other(format!(
                "it refused: {}",
                String::from_utf8_lossy(reply.get(8..).unwrap_or_default())
            )));
        }
        Ok(reply)
    }
}

fn closed(error: io::Error) -> io::Error {
    if error.kind() == io::ErrorKind::UnexpectedEof {
        io::Error::other("it closed the connection")
    } else {
        error
    }
}

fn tip(mut reply: &[u8]) -> io::Result<Tip> {
    let (context, turn, depth) =
        (reply.try_get_u64_le()?, reply.try_get_u64_le()?, reply.try_get_u32_le()?);
    Ok(Tip { context, turn, length: if turn == 0 { 0 } else { u64::from(depth) + 1 } })
}

fn length(bytes: &[u8]) -> io::Result<u32> {
    u32::try_from(bytes.len()).map_err(|_| io::Error::other("a turn is too large"))
}

fn put_sized(body: &mut Vec<u8>, bytes: &[u8]) -> io::Result<()> {
    body.put_u32_le(length(bytes)?);
    body.put_slice(bytes);
    Ok(())
}
