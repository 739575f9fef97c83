mod captures;
mod catalog;
mod gpu;
mod host;
mod kernel_log;
mod nic;
mod patterns;

use std::io::Write;
use std::path::PathBuf;

fn corpus(file: &str) -> Option<String> {
    corpus_path(file).map(|path| std::fs::read_to_string(path).unwrap())
}

fn corpus_path(file: &str) -> Option<PathBuf> {
    let path = PathBuf::from(format!("{}/../../../shared/corpus/{file}", env!("CARGO_MANIFEST_DIR")));
    if !path.exists() {
        // Unlike eprintln!, this is not captured.
        let notice = format!("SKIPPED: there is no ../shared/corpus/{file} beside the workspace\n");
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    Some(path).filter(|path| path.exists())
}
