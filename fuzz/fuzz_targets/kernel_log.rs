//! Any bytes as a kernel log. What is found must be safe to print, and must not depend on the line endings.

#![no_main]

use haulout_monitors::kernel_log::scan;

libfuzzer_sys::fuzz_target!(|log: &[u8]| {
    let Ok(found) = scan(log) else { return };
    for fault in &found.faults {
        let parts = fault.worst.parts.iter().map(|part| &part.entity_value);
        for text in [&fault.excerpt, &fault.worst.message, &fault.worst.code].into_iter().chain(parts) {
            assert!(text.len() <= 1024 && !text.contains(char::is_control), "{text:?}");
        }
        assert!(fault.count >= 1 && fault.first_line <= fault.last_line);
    }
    let crlf = Vec::from_iter(log.split(|&byte| byte == b'\n')).join(&b"\r\n"[..]);
    if let Ok(again) = scan(&crlf[..]) {
        assert_eq!(again, found);
    }
});
