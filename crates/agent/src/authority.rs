//! Lets gRPC's C core, and so every Python monitor, through to the server.
//!
//! Over a Unix socket it sends the percent-encoded path as `:authority`, and `h2` resets such a stream before any
//! middleware sees it (hyperium/h2#487). The header means nothing here, so we take it out of the inbound bytes.
//!
//! Header blocks refer to a table that earlier blocks built, so none can be edited alone. We decode all of them, and
//! write them out again as literals that use no table. Every other frame passes as it is, for `h2` to judge.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use loona_hpack::encoder::encode_integer;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio_util::codec::{Decoder, FramedRead};
use tokio_util::io::StreamReader;
use tonic::transport::server::Connected;

// RFC 9113, sections 3.4, 4.1, 6.2 and 6.10.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const HEAD_BYTES: usize = 9;
const PRIORITY_BYTES: usize = 5;
const HEADERS: u8 = 0x1;
const CONTINUATION: u8 = 0x9;
const END_STREAM: u8 = 0x1;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;

// The protocol's defaults, which our server does not raise.
const MAX_FRAME_BYTES: usize = 16 * 1024;
const MAX_TABLE_BYTES: usize = 4096;

/// One header block, before and after decoding. It is above the server's own limit, which gives the better error.
const MAX_BLOCK_BYTES: usize = 64 * 1024;

/// A connection whose requests arrive without `:authority`.
pub(crate) struct AnyAuthority {
    read: StreamReader<FramedRead<OwnedReadHalf, Filter>, Bytes>,
    write: OwnedWriteHalf,
}

impl AnyAuthority {
    pub fn new(stream: UnixStream) -> Self {
        let (read, write) = stream.into_split();
        Self { read: StreamReader::new(FramedRead::new(read, Filter::new())), write }
    }
}

impl AsyncRead for AnyAuthority {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.read).poll_read(cx, buf)
    }
}

impl AsyncWrite for AnyAuthority {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.write).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.write).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.write).poll_shutdown(cx)
    }
}

impl Connected for AnyAuthority {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

/// The head of a frame.
#[derive(Clone, Copy)]
struct Head {
    kind: u8,
    flags: u8,
    stream: u32,
}

impl Head {
    /// The next head in `input`, and the length of the payload that follows it.
    fn peek(input: &[u8]) -> Option<(Self, usize)> {
        let mut head = input.get(..HEAD_BYTES)?;
        let length = head.get_uint(3) as usize;
        Some((Self { kind: head.get_u8(), flags: head.get_u8(), stream: head.get_u32() & (u32::MAX >> 1) }, length))
    }

    fn put(self, payload: &[u8], output: &mut BytesMut) {
        output.put_uint(payload.len() as u64, 3);
        output.put_slice(&[self.kind, self.flags]);
        output.put_u32(self.stream);
        output.put_slice(payload);
    }
}

enum Expect {
    Preface,
    Frame,
    /// The rest of the header block that `opener` began.
    Continuation {
        opener: Head,
        block: Vec<u8>,
    },
}

/// Turns the client's bytes into those that the server reads. An error ends the connection.
struct Filter {
    expect: Expect,
    table: loona_hpack::Decoder<'static>,
}

impl Filter {
    fn new() -> Self {
        let mut table = loona_hpack::Decoder::new();
        table.set_max_allowed_table_size(MAX_TABLE_BYTES);
        Self { expect: Expect::Preface, table }
    }

    /// What to pass on for one frame, which is nothing in the middle of a header block.
    fn take(&mut self, head: Head, frame: Bytes) -> io::Result<Option<Bytes>> {
        let payload = &frame[HEAD_BYTES..];
        let (opener, block) = match std::mem::replace(&mut self.expect, Expect::Frame) {
            Expect::Continuation { opener, block } if head.kind == CONTINUATION && head.stream == opener.stream => {
                (opener, [&block, payload].concat())
            }
            Expect::Continuation { .. } => return Err(malformed("a header block was interrupted")),
            _ if head.kind == HEADERS => {
                (head, fragment(head, payload).ok_or_else(|| malformed("a HEADERS frame is too short"))?.to_vec())
            }
            _ => return Ok(Some(frame)),
        };
        if block.len() > MAX_BLOCK_BYTES {
            return Err(malformed("a header block is too large"));
        }
        if head.flags & END_HEADERS == 0 {
            self.expect = Expect::Continuation { opener, block };
            return Ok(None);
        }
        Ok(Some(header_frames(opener, &self.rewrite(&block)?)))
    }

    fn rewrite(&mut self, block: &[u8]) -> io::Result<Vec<u8>> {
        let mut literals = Vec::new();
        let decoded = self.table.decode_with_cb(block, |name, value| {
            // One byte of input can name a whole table entry, so the output needs its own bound.
            if *name != *b":authority" && literals.len() <= MAX_BLOCK_BYTES {
                literals.push(0); // A literal with a new name, not indexed: RFC 7541, section 6.2.2.
                for text in [name, value] {
                    literals.extend(encode_integer(text.len(), 7));
                    literals.extend_from_slice(&text);
                }
            }
        });
        decoded.map_err(malformed)?;
        if literals.len() > MAX_BLOCK_BYTES {
            return Err(malformed("a header block is too large"));
        }
        Ok(literals)
    }
}

impl Decoder for Filter {
    type Item = Bytes;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Bytes>> {
        if let Expect::Preface = self.expect {
            if input.len() < PREFACE.len() {
                return Ok(None);
            }
            self.expect = Expect::Frame;
            return Ok(Some(input.split_to(PREFACE.len()).freeze()));
        }
        while let Some((head, length)) = Head::peek(input) {
            if length > MAX_FRAME_BYTES {
                return Err(malformed("a frame is too large"));
            }
            if input.len() < HEAD_BYTES + length {
                break;
            }
            if let Some(output) = self.take(head, input.split_to(HEAD_BYTES + length).freeze())? {
                return Ok(Some(output));
            }
        }
        Ok(None)
    }
}

/// The part of a HEADERS payload that is neither padding nor priority, both of which the server would ignore.
fn fragment(head: Head, mut payload: &[u8]) -> Option<&[u8]> {
    if head.flags & PADDED != 0 {
        let (&padding, rest) = payload.split_first()?;
        payload = &rest[..rest.len().checked_sub(padding.into())?];
    }
    payload.get(if head.flags & PRIORITY == 0 { 0 } else { PRIORITY_BYTES }..)
}

/// `block` as one HEADERS frame and as many CONTINUATION frames as it needs.
fn header_frames(opener: Head, mut block: &[u8]) -> Bytes {
    let mut output = BytesMut::new();
    let mut head = Head { flags: opener.flags & END_STREAM, ..opener };
    while block.len() > MAX_FRAME_BYTES {
        let (payload, rest) = block.split_at(MAX_FRAME_BYTES);
        head.put(payload, &mut output);
        (head, block) = (Head { kind: CONTINUATION, flags: 0, ..opener }, rest);
    }
    Head { flags: head.flags | END_HEADERS, ..head }.put(block, &mut output);
    output.freeze()
}

fn malformed(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

#[cfg(test)]
mod tests;
