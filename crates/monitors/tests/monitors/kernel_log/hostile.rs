//! Logs that are broken, or meant to do harm.

use std::io::{self, Read};

use haulout_monitors::kernel_log::ScanError;

use crate::kernel_log::{findings, scan, xid};

#[test]
fn an_enormous_line_hides_neither_its_own_start_nor_the_next_line() {
    let (first, second) = (xid(48, ""), format!("\n{}\n", xid(79, "")));
    let log = first.as_bytes().chain(io::repeat(b'x').take(3_000_000)).chain(second.as_bytes());
    let faults = haulout_monitors::kernel_log::scan(log).unwrap().faults;
    assert_eq!(Vec::from_iter(faults.iter().map(|it| (&*it.worst.code, it.first_line))), [("48", 1), ("79", 2)]);
    assert_eq!(faults[0].worst.message.len(), 1024);
}

#[test]
fn a_line_is_found_wherever_a_block_ends() {
    let line = xid(79, "GPU has fallen off the bus.");
    for before_end in [0, 1, 2, 20, line.len(), line.len() + 1] {
        let padding = 256 * 1024 - before_end;
        let faults = scan(format!("{}{line}\n", "\n".repeat(padding))).faults;
        let found = Vec::from_iter(faults.iter().map(|it| (it.count, it.first_line, &it.worst.message)));
        assert_eq!(found, [(1, padding as u64 + 1, &line)]);
    }
}

#[test]
fn nothing_in_a_log_reaches_the_terminal() {
    let tail = b"name=\x1b]0;title\x07\x1b[2J\xff\xc2\x9b\xe2\x80\xae\x08job";
    let fault = scan([b"\x1b[1m", xid(79, "").as_bytes(), tail].concat()).faults.remove(0);
    assert_eq!(fault.excerpt, xid(79, "name=\u{fffd} job"));
    assert_eq!(fault.worst.message, fault.excerpt);
}

#[test]
fn a_file_that_is_not_plain_text_is_refused_with_the_remedy() {
    let wide = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    for (log, remedy) in [(wide("\u{feff}NVRM"), "iconv"), (wide("NVRM"), "iconv"), (b"\x1f\x8b\x08".to_vec(), "zcat")]
    {
        assert!(haulout_monitors::kernel_log::scan(&log[..]).unwrap_err().to_string().contains(remedy));
    }
    assert_eq!(findings(""), []);
}

#[test]
fn different_faults_without_end_are_refused() {
    let log = String::from_iter((0..=10_000).map(|number| xid(number, "\n")));
    assert!(matches!(
        haulout_monitors::kernel_log::scan(log.as_bytes()),
        Err(ScanError::TooManyFaults { line: 10_001 })
    ));
}
