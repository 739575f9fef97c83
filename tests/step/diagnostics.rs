//! Log collection, against stand-in tools and a server on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc::{Receiver, channel};

use crate::harness::{DRIVER, Pod, Runner};

const FOLDER: &str = "/logs/diagnostics";
const BUG_REPORT: &str = r#"[ "$1" = --output-file ] && echo bugs > "$2.gz""#;

fn collect<'a>(pod: &'a Pod, options: &[&str]) -> Runner<'a> {
    pod.runner(&[&["collect-logs", "/root", "--node=gpu-1", "--log-dir=/logs"], options].concat())
}

fn equip(pod: &Pod) {
    pod.tool("journalctl", "echo journal");
    pod.tool("dmesg", "echo ring");
    pod.tool("nvidia-bug-report.sh", BUG_REPORT);
    pod.tool("sos", r#"[ "$1 $2" = 'report --batch' ] && echo sos > "${3#--tmp-dir=}/sosreport-a#b.tar.xz""#);
}

/// The newest collection's time, and what its files hold.
fn kept(pod: &Pod) -> (String, Vec<String>) {
    let time = pod.list(FOLDER).into_iter().rfind(|name| name.starts_with('2')).unwrap();
    let files = pod.list(&format!("{FOLDER}/{time}"));
    let contents = files.iter().map(|name| pod.read(&format!("{FOLDER}/{time}/{name}"))).collect();
    (time, contents)
}

/// Gives its flag, and each request's first line and body. It refuses a path that has `refused` in it.
fn server(refused: &'static str) -> (String, Receiver<(String, String)>) {
    let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let flag = format!("--upload-url=http://{}/upload/?key=hunter2", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = BufReader::new(stream.unwrap());
            let head = Vec::from_iter(stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap();
            let body = std::io::read_to_string(stream.by_ref().take(length)).unwrap();
            sender.send((head[0].clone(), body)).unwrap();
            let status = if head[0].contains(refused) { 507 } else { 201 };
            stream.get_mut().write_all(format!("HTTP/1.1 {status} X\r\ncontent-length: 0\r\n\r\n").as_bytes()).unwrap();
        }
    });
    (flag, requests)
}

#[test]
fn each_part_is_kept_on_the_host_and_uploaded() {
    let pod = pod!();
    equip(&pod);
    let (upload, requests) = server("nothing");
    collect(&pod, &[&upload, "--sos-report"]).passes();
    let (time, contents) = kept(&pod);
    assert_eq!(contents, ["journal\n", "bugs\n", "sos\n"]);
    let put = |file: &str, body: &str| (format!("PUT /upload/gpu-1/{time}/{file}?key=hunter2 HTTP/1.1"), body.into());
    let expected = [
        put(&format!("kernel-gpu-1-{time}.log"), "journal\n"),
        put(&format!("nvidia-bug-report-gpu-1-{time}.log.gz"), "bugs\n"),
        put("sosreport-a%23b.tar.xz", "sos\n"),
    ];
    assert_eq!(Vec::from_iter(requests.try_iter()), expected);
    assert_eq!(pod.host(&format!("{FOLDER}/{time}")).metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn a_part_that_fails_stops_no_other() {
    let pod = pod!();
    equip(&pod);
    pod.tool("journalctl", "exit 1");
    pod.tool("nvidia-bug-report.sh", r#"echo half > "$2.gz"; exit 3"#);
    let (upload, requests) = server("kernel");
    collect(&pod, &[&upload, "--sos-report"]).fails(&["cannot upload kernel-", "507", "nvidia-bug-report.sh` ended"]);
    assert_eq!(kept(&pod).1, ["ring\n", "half\n", "sos\n"]);
    assert_eq!(Vec::from_iter(requests.try_iter().map(|(_, body)| body)), kept(&pod).1);
}

#[test]
fn reports_whose_tools_are_absent_are_passed_over() {
    let pod = pod!();
    collect(&pod, &["--sos-report"]).fails(&["neither journalctl nor dmesg"]);
    pod.tool("dmesg", "echo ring");
    collect(&pod, &["--sos-report"]).passes();
    assert_eq!(kept(&pod).1, ["ring\n"]);
}

#[test]
fn the_driver_containers_report_is_moved_to_the_host() {
    let pod = pod!();
    equip(&pod);
    pod.driver_tool("nvidia-bug-report.sh", &BUG_REPORT.replace("bugs", "driver"));
    collect(&pod, &[]).passes();
    assert_eq!(kept(&pod).1, ["journal\n", "driver\n"]);
    assert!(pod.list(&format!("{DRIVER}/var/tmp")).is_empty());
}

#[test]
fn only_the_oldest_collections_are_removed() {
    let pod = pod!();
    equip(&pod);
    (1..=6).for_each(|day| pod.write(&format!("{FOLDER}/2020010{day}-120000/old"), ""));
    pod.write(&format!("{FOLDER}/notes/mine"), "");
    collect(&pod, &[]).passes();
    let left = pod.list(FOLDER);
    assert_eq!((left.len(), &*left[0], &*left[5]), (6, "20200103-120000", "notes"));
}

#[test]
fn sigterm_ends_a_tool_that_hangs() {
    let pod = pod!();
    equip(&pod);
    pod.tool("nvidia-bug-report.sh", "echo stuck; read -r _ < /gate");
    let mut running = collect(&pod, &["--sos-report"]).start();
    assert_eq!(running.line(), "stuck\n");
    running.terminate();
    assert_eq!(running.end().code, 143);
    assert_eq!(kept(&pod).1, ["journal\n"]);
}

#[test]
fn a_bad_name_or_url_is_refused_before_anything_is_written() {
    let pod = pod!();
    for node in ["", "..", "a/b", "a b", &"a".repeat(254)] {
        pod.runner(&["collect-logs", "/root", &format!("--node={node}"), "--log-dir=/logs"]).fails(&["node's name"]);
    }
    collect(&pod, &["--upload-url=/upload"]).fails(&["http://"]);
    assert!(!pod.has("/logs"));
}
