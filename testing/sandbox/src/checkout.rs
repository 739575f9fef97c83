//! For tests: files of this repository, and a word on what a machine cannot run.

use std::io::Write;
use std::path::{Path, PathBuf};

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is in testing/").join(path)
}

/// Says why the calling test leaves something out.
#[expect(clippy::explicit_write, reason = "the test harness hides what `eprintln!` prints")]
pub fn skip(why: &str) {
    writeln!(std::io::stderr(), "SKIPPED {}: {why}", std::thread::current().name().unwrap_or_default()).unwrap();
}

/// The same for something that CI must have: there, it panics.
pub fn skip_outside_ci(why: &str) {
    assert!(std::env::var_os("CI").is_none(), "{why}");
    skip(why);
}
