//! The agent as monitors meet it. Its API server never answers, which must make no difference to them.

mod durability;
mod host;
mod journal;
mod monitors;
mod patterns;
mod requests;

use std::io::Write;

#[expect(clippy::explicit_write, reason = "the test harness hides what `eprintln!` prints")]
fn skipped(what: &str, why: &str) {
    writeln!(std::io::stderr(), "SKIPPED {what}: {why}").unwrap();
}
