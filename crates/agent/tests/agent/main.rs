//! The agent as monitors meet it. Its API server never answers, which must make no difference to them.

mod durability;
mod host;
mod monitors;
mod requests;

use std::io::Write;

/// Written past the test harness, which would hide it.
fn skipped(what: &str, why: &str) {
    writeln!(std::io::stderr(), "SKIPPED {what}: {why}").unwrap();
}
