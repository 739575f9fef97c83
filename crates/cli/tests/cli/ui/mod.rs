//! The real server on made-up views, and its page in a real Chromium. See `docs/dev/views.md`.

mod api;
mod browser;
mod cluster;
mod fleets;
mod keyboard;
mod large;
mod past;
mod records;
mod room;
mod server;
mod showing;
mod site;
