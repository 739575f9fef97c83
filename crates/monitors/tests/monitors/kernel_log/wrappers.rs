//! One message in every wrapper, and in the mouths of programs.

use serde_json::json;

use crate::kernel_log::{only, scan, xid};

const WRAPPERS: [&str; 33] = [
    "",
    "[ 8123.442101] ",
    "[  130.456250] [   T1946] ",
    "[Fri Aug 30 11:43:09 2024] ",
    "[Aug30 11:43] ",
    "[  +0.000012] ",
    "[ 8123.442101 <    0.000012>] ",
    "2026-03-02T09:14:22,104233+00:00 ",
    "kern  :warn  : [ 8123.442101] ",
    "kern  :notice: [Fri Aug 30 11:43:09 2024] ",
    "<4>[ 8123.442101] ",
    "\x1b[32m[ 8123.442101] \x1b[0m\x1b[33m",
    "4,5120,8123442101,-;",
    "4,5120,8123442101,c,caller=T1946;",
    "12,5120,8123442101,-;kernel: [123.456789] ",
    "Mar  2 09:14:22 node-a kernel: ",
    "<4>Mar  2 09:14:22 node-a kernel: [ 8123.442101] ",
    "<4>1 2026-03-02T09:14:22.104Z node-a kernel - - - [ 8123.442101] ",
    "<4>1 2026-03-02T09:14:22.104Z node-a.example.com kernel - - [meta sequenceId=\"7\"] ",
    "Mar  2 09:14:22 node-a kern.warn kernel: ",
    "3月 02 09:14:22 node-a kernel: ",
    "Mon 2026-03-02 09:14:22 UTC node-a kernel: ",
    "[ 8123.442101] node-a kernel: ",
    "1772442862.104233 node-a kernel: ",
    "Mar 02 09:14:22 kernel: ",
    "Mar  2 09:14:22 node-a kernel: message repeated 3 times: [ ",
    "/var/log/kern.log.1:Mar  2 09:14:22 node-a kernel: ",
    "dmesg.txt:1207:[ 8123.442101] ",
    "node-a: Mar  2 09:14:22 node-a kernel: ",
    "node-a: kern: warning: [2026-04-22T21:30:51.870495804Z]: ",
    "    MESSAGE=",
    "> \t",
    "\0\0\0\0Mar  2 09:14:22 node-a kernel: ",
];

const QUOTATIONS: [&str; 11] = [
    "Mar  2 09:14:22 node-a monitor[2210]: ",
    "Mar  2 09:14:22 node-a monitor: ",
    "Mar  2 09:14:22 node-a monitor: kernel: [ 8123.442101] ",
    "Mar  2 09:14:22 node-a sudo: ada : COMMAND=/usr/bin/grep ",
    "<30>1 2026-03-02T09:14:22.104Z node-a monitor 2210 - - ",
    "I1025 02:19:08.002792       1 log_monitor.go:160] ",
    "[I 07-09 05:37:45 parse.py:128] ",
    "[ 8123.442101] systemd[1]: ",
    "[ 8123.442101] audit: type=1400 name=\"/tmp/",
    "30,5120,8123442101,-;monitor: ",
    "the check found this in the log: ",
];

#[test]
fn every_wrapper_gives_the_same_fault() {
    let line = xid(79, "pid='<unknown>', name=<unknown>, GPU has fallen off the bus.");
    for wrapper in WRAPPERS {
        assert_eq!(only(&format!("{wrapper}{line}")), only(&line), "{wrapper}");
    }
    let coloured = line.replace("Xid", "\x1b[01;31m\x1b[KXid\x1b[m\x1b[K");
    let journal = [
        json!({"_TRANSPORT": "kernel", "MESSAGE": line}).to_string(),
        json!({"_TRANSPORT": "kernel", "MESSAGE": coloured.as_bytes()}).to_string(),
        format!("\x1e{}", json!({"SYSLOG_IDENTIFIER": "kernel", "MESSAGE": line})),
        serde_json::to_string_pretty(&json!({"MESSAGE": line, "PRIORITY": "4"})).unwrap(),
        serde_json::to_string_pretty(&json!({"dmesg": [{"pri": 4, "time": 1.5, "msg": line}]})).unwrap(),
    ];
    for log in journal.iter().chain([&coloured]) {
        assert_eq!(only(log), only(&line), "{log}");
    }
}

#[test]
fn a_program_that_quotes_a_fault_is_counted_and_not_believed() {
    let line = xid(79, "GPU has fallen off the bus.");
    let journal = [
        json!({"_TRANSPORT": "stdout", "MESSAGE": line}),
        json!({"_TRANSPORT": "syslog", "SYSLOG_IDENTIFIER": "kernel", "MESSAGE": line}),
        json!({"level": "warn", "msg": "known xid", "line": line}),
    ];
    for log in QUOTATIONS.map(|lead| format!("{lead}{line}")).into_iter().chain(journal.map(|it| it.to_string())) {
        let scan = scan(format!("\n{log}"));
        assert_eq!((scan.faults, scan.quotations, scan.first_quotation), (vec![], 1, Some(2)), "{log}");
    }
}

#[test]
fn a_message_of_three_lines_is_one_fault_however_it_was_broken() {
    let lines = [
        "NVRM: The NVIDIA GPU 0000:B3:00.0",
        "NVRM: (PCI ID: 10de:26b5) installed in this system has",
        "NVRM: fallen off the bus and is not responding to commands.",
    ];
    let expected = only(&lines.join(" "));
    assert_eq!(expected.address.unwrap().to_string(), "0000:b3:00.0");
    assert_eq!(crate::kernel_log::parts(&expected.parts), "PCI_ID:10de:26b5");
    for joint in ["\n    ", "\r", "\\x0a", "#012", "\nusb 1-1: reset\nMar  2 09:14:22 node-a kernel: "] {
        assert_eq!(only(&lines.join(joint)), expected, "{joint:?}");
    }
    assert_eq!(only(&json!({"MESSAGE": lines.join("\n").as_bytes()}).to_string()), expected);
    assert_eq!(only(lines[2]).address, None);
    let refusal = only(&[lines[0], "NVRM: installed in this system is not supported by the"].join("\n"));
    assert_eq!(refusal.code, "GPU_DRIVER_UNSUITABLE");
}
