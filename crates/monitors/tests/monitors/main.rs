mod gpu;
mod kernel_log;
mod nic;
mod patterns;

use std::io::Write;

fn corpus(file: &str) -> Option<String> {
    let text = std::fs::read_to_string(format!("{}/../../../shared/corpus/{file}", env!("CARGO_MANIFEST_DIR")));
    if text.is_err() {
        // Unlike eprintln!, this is not captured.
        let notice = format!("SKIPPED: there is no ../shared/corpus/{file} beside the workspace\n");
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    text.ok()
}
