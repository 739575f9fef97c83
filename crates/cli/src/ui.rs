//! `haulout ui`: the fleet as a web page.

use std::io::{IsTerminal, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use crate::connection::{Connection, Selection};
use crate::output::print;
use crate::web::{Server, Source};

/// How long a browser has to start, and to read the file that leads it to the page.
const OPENING: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Options {
    /// A loopback address, or only a port. Port 0 is any free one
    #[arg(long, value_name = "ADDR", value_parser = address, default_value_t = crate::web::ANY_PORT)]
    listen: SocketAddr,
    /// The node label that names a rack. The default is the policy's topology key, or a well-known label
    #[arg(long, value_name = "KEY")]
    rack_label: Option<String>,
    #[command(flatten)]
    selection: Selection,
    /// Only print the address, and open no browser
    #[arg(long)]
    no_open: bool,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(&text);
    let on_loopback = port.parse::<u16>().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback.or_else(|_| text.parse()).map_err(|_| "write it like 8080, 127.0.0.1:8080 or [::1]:8080")
}

pub async fn run(options: Options, connection: &Connection) -> Result<ExitCode> {
    let Options { listen, rack_label, selection, no_open } = options;
    let server = Server::bind(listen).await?;
    let source = Source::connect(connection, selection.selector, rack_label.clone()).await?;
    if let Some(key) = rack_label {
        let is_used = source.views.borrow().nodes.iter().any(|node| node.rack.is_some());
        ensure!(is_used, "no node has the label {key:?}; see `kubectl get nodes --show-labels`");
    }

    // Ending by a signal's default action would leave the browser's file behind.
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let url = server.url();
    print(&format!("{url}\n"))?;
    eprintln!("The page is read-only, and whoever has its address sees what you can. Ctrl-C ends it.");
    if !no_open && std::io::stdout().is_terminal() {
        tokio::spawn(async move {
            if let Err(error) = open(&url).await {
                eprintln!("Cannot start a browser ({error}), so open the address yourself.");
            }
        });
    }
    tokio::select! {
        served = server.serve(source) => served?,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    Ok(ExitCode::SUCCESS)
}

/// Every user can read a command's arguments, so the browser is given a private file that leads to the address.
async fn open(url: &str) -> Result<()> {
    let is_mac = cfg!(target_os = "macos");
    let has_display = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some());
    ensure!(is_mac || has_display, "there is no display");
    let mut file = tempfile::Builder::new().prefix("haulout-ui-").suffix(".html").tempfile()?;
    write!(file, r#"<!doctype html><meta http-equiv="refresh" content="0;url={url}"><a href="{url}">Haulout</a>"#)?;

    let opener = if is_mac { "open" } else { "xdg-open" };
    let mut command = Command::new(opener);
    // In a group of its own, so that Ctrl-C here does not end the browser.
    command.arg(file.path()).process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    if let Ok(status) = tokio::time::timeout(OPENING, command.status()).await {
        let status = status.map_err(|error| anyhow::anyhow!("{opener}: {error}"))?;
        ensure!(status.success(), "{opener} ended with {status}");
        tokio::time::sleep(OPENING).await;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_alone_is_on_loopback() {
        for text in ["8080", ":8080", "LocalHost:8080", " 127.0.0.1:8080\r"] {
            assert_eq!(address(text).unwrap().to_string(), "127.0.0.1:8080");
        }
        assert!(address("[::1]:80").unwrap().is_ipv6());
        assert!(["", "fleet.invalid:80", "65536"].iter().all(|text| address(text).is_err()));
    }
}
