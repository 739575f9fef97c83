//! `haulout scan`, as a person and a script run it.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::harness::HAULOUT;

const LOG: &str = "\
[ 10.1] NVRM: Xid (PCI:0000:3b:00): 45, pid=7, name=\x1b[2Jjob, Ch 00000008
[ 10.2] NVRM: Xid (PCI:0000:3b:00): 45, pid=7, name=job, Ch 00000009
[ 20.0] NVRM: GPU 0000:9a:00.0: GPU has fallen off the bus.
[ 30.0] monitor[9]: NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.
";

/// Whether it succeeded, and what it wrote to its two outputs.
fn scan(arguments: &[&str], input: &[u8]) -> (bool, String, String) {
    let mut command = Command::new(HAULOUT);
    command.arg("scan").args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.success(), text(output.stdout), text(output.stderr))
}

#[test]
fn a_script_gets_the_fixed_fields_from_a_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, LOG).unwrap();
    let (succeeded, output, _) = scan(&[file.path().to_str().unwrap(), "-o", "json"], b"");
    let rows: Vec<Value> = serde_json::from_str(&output).unwrap();
    let fields = |row: &Value| json!(["kind", "code", "pci", "fatal", "action", "count"].map(|field| &row[field]));
    let expected = [
        json!(["xid", 45, "0000:3b:00", false, "NONE", 2]),
        json!(["fell-off-bus", null, "0000:9a:00", true, "RESTART_BM", 1]),
    ];
    assert_eq!((succeeded, Vec::from_iter(rows.iter().map(fields))), (true, expected.into()));
    let (_, output, notes) = scan(&["-", "-o", "json"], b"");
    assert!(output == "[]\n" && notes.contains("empty"), "{output}{notes}");
}

#[test]
fn a_person_gets_the_meaning_and_the_remedy_from_a_pipe() {
    let (succeeded, output, notes) = scan(&[], LOG.as_bytes());
    for phrase in ["Xid 45 on GPU 0000:3b:00, 2 times", "FATAL Fallen off", "reboot the node", "2 faults, 1 fatal"] {
        assert!(output.contains(phrase), "{output}");
    }
    assert!(succeeded && !output.contains('\x1b') && notes.contains("from line 4"), "{notes}");
}

#[test]
fn what_cannot_be_read_is_named_and_never_passes_for_healthy() {
    let cases = [(&["/no/such.log"][..], &b""[..], "/no/such.log"), (&[], b"\xff\xfeN\0", "UTF-16")];
    for (arguments, input, cause) in cases {
        let (succeeded, output, error) = scan(arguments, input);
        assert!(!succeeded && output.is_empty() && error.contains(cause), "{error}");
    }
}
