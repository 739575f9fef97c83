//! Any bytes as the HTTP/2 frames of a monitor's connection, through the agent's rewriter of header blocks.

#![no_main]

// The module is private to the agent, and needs nothing else of it.
#[path = "../../crates/agent/src/authority.rs"]
mod authority;

use std::sync::LazyLock;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().enable_io().build().unwrap());

/// What the server would read, and whether the connection ended without an error.
async fn rewrite(input: &[u8]) -> (Vec<u8>, bool) {
    let (mut client, server) = UnixStream::pair().unwrap();
    let write = async move { drop(client.write_all(input).await) };
    let read = async move {
        let mut output = Vec::new();
        let is_clean = authority::AnyAuthority::new(server).read_to_end(&mut output).await.is_ok();
        (output, is_clean)
    };
    tokio::join!(write, read).1
}

libfuzzer_sys::fuzz_target!(|frames: &[u8]| {
    RUNTIME.block_on(async {
        let (output, _) = rewrite(&[b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", frames].concat()).await;
        assert!(rewrite(&output).await == (output.clone(), true), "what it writes must be well-formed, and final");
    });
});
