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
const MIN_COMPRESSED_BYTES: usize = 1024;
/// No valid reply to these requests comes near this size.
const MAX_REPLY_BYTES: u32 = 64 * 1024;

/// The head of a CXDB context.
#[derive(Clone, Copy)]
pub(super) struct ContextHead {
    pub context: u64,
    /// The id of the last turn, or zero in an empty context.
    turn: u64,
    pub length: u64,
}

pub(super) struct BinaryClient {
    stream: TcpStream,
    requests: u64,
}

impl BinaryClient {
    pub async fn open(address: &str) -> io::Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let mut connection = Self { stream, requests: 0 };
        // The server reads the version and the tag's length as 16 bits each, although its
        // documentation says 32.
        let (tag, mut hello) = (b"orchestra", Vec::new());
        hello.put_u16_le(1);
        hello.put_u16_le(tag.len() as u16);
        hello.put_slice(tag);
        hello.put_u32_le(0);
        connection.call(HELLO, &hello).await?;
        Ok(connection)
    }

    pub async fn create_context(&mut self) -> io::Result<ContextHead> {
        parse_head(&self.call(CREATE_CONTEXT, &0u64.to_le_bytes()).await?)
    }

    pub async fn head_of(&mut self, context: u64) -> io::Result<ContextHead> {
        parse_head(&self.call(GET_HEAD, &context.to_le_bytes()).await?)
    }

    /// Appends a turn after an explicit parent, because CXDB ignores idempotency keys. A late or
    /// repeated frame then becomes a sibling of the original, and never a duplicate in the context.
    pub async fn append(
        &mut self,
        after: ContextHead,
        kind: (&str, u32),
        payload: &[u8],
        key: &str,
    ) -> io::Result<ContextHead> {
        let compressed = (payload.len() >= MIN_COMPRESSED_BYTES)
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
        let now = parse_head(&self.call(APPEND_TURN, &body).await?)?;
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
        // CXDB sends a reply in pieces, each after the last is acknowledged. A delayed ACK would
        // add 40 ms.
        #[cfg(target_os = "linux")]
        self.stream.set_quickack(true)?;
        let mut header = [0; 16];
        self.stream.read_exact(&mut header).await.map_err(closed)?;
        let mut header = &header[..];
        let (size, reply_kind, _flags, request) =
            (header.get_u32_le(), header.get_u16_le(), header.get_u16_le(), header.get_u64_le());
        if size > MAX_REPLY_BYTES
            || request != self.requests
            || ![kind, ERROR].contains(&reply_kind)
        {
            return Err(io::Error::other("it does not speak CXDB's binary protocol"));
        }
        let mut reply = vec![0; size as usize];
        self.stream.read_exact(&mut reply).await.map_err(closed)?;
        if reply_kind == ERROR {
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

fn parse_head(mut reply: &[u8]) -> io::Result<ContextHead> {
    let (context, turn, depth) =
        (reply.try_get_u64_le()?, reply.try_get_u64_le()?, reply.try_get_u32_le()?);
    Ok(ContextHead { context, turn, length: if turn == 0 { 0 } else { u64::from(depth) + 1 } })
}

fn length(bytes: &[u8]) -> io::Result<u32> {
    u32::try_from(bytes.len()).map_err(|_| io::Error::other("a turn is too large"))
}

fn put_sized(body: &mut Vec<u8>, bytes: &[u8]) -> io::Result<()> {
    body.put_u32_le(length(bytes)?);
    body.put_slice(bytes);
    Ok(())
}
