//! GPU resets, against a stand-in for `nvidia-smi`.

use std::fs;
use std::os::unix::net::UnixDatagram;

use crate::harness::{DRIVER, Pod, Runner};

const A: &str = "GPU-aaaaaaaa-0000-4000-8000-000000000000";
const B: &str = "GPU-bbbbbbbb-0000-4000-8000-000000000000";

/// A is persistent, and B is at 0000:3b:00.0. Calls other than queries are noted in `/calls`.
fn nvidia_smi(first: &str) -> String {
    format!(
        r#"case $1 in --query-gpu=*) ;; *) echo "$*" >> /calls ;; esac
        {first}
        case "$1 $4" in
            '--query-gpu=uuid,persistence_mode ') echo '{A}, Enabled'; echo '{B}, Disabled' ;;
            --query-gpu=*{A}) echo '{A}, Enabled' ;;
            --query-gpu=*{B} | --query-gpu=*0000:3b:00.0) echo '{B}, Disabled' ;;
            --query-gpu=*) echo 'No devices were found'; exit 6 ;;
        esac"#
    )
}

/// `first` may answer a call in the stand-in's place.
fn reset<'a>(pod: &'a Pod, first: &str, options: &[&str]) -> Runner<'a> {
    pod.tool("nvidia-smi", &nvidia_smi(first));
    pod.write("/calls", "");
    pod.write("/dev/kmsg", "");
    pod.runner(&[&["gpu-reset", "/root"], options].concat())
}

fn recovery(uuid: &str) -> String {
    format!("<27>nvsentinel-gpu-reset: GPU reset executed: {uuid}, success: true\n")
}

#[test]
fn all_gpus_are_reset_checked_and_reported_with_persistence_put_back() {
    let pod = pod!();
    reset(&pod, "", &[]).passes();
    assert_eq!(pod.read("/calls"), format!("-pm 0 -i {A}\n--gpu-reset -i {A},{B}\n-pm 1 -i {A}\n-q -i {A},{B}\n"));
    assert_eq!(pod.read("/dev/kmsg"), recovery(A) + &recovery(B));
}

#[test]
fn a_named_gpu_is_reset_once_and_reported_by_its_uuid() {
    let pod = pod!();
    let by_uuid = format!("--gpu={B}");
    let no_answer = "case $1 in --query-gpu=*) echo 'GPU requires reset'; exit 15 ;; esac";
    for (first, options) in [("", &["--gpu=0000:3b:00.0", &by_uuid][..]), (no_answer, &[&*by_uuid])] {
        reset(&pod, first, options).passes();
        assert_eq!(pod.read("/calls"), format!("--gpu-reset -i {B}\n-q -i {B}\n"));
        assert_eq!(pod.read("/dev/kmsg"), recovery(B));
    }
}

#[test]
fn nothing_is_reset_unless_every_target_is_clear() {
    let pod = pod!();
    for bad in ["", "0", "--all", "0000:3b:00", &format!("{A},{B}"), &format!("{A}\n"), &A.replace('a', "g")] {
        reset(&pod, "", &[&format!("--gpu={B}"), &format!("--gpu={bad}")]).fails(&["names no GPU"]);
        assert_eq!(pod.read("/calls"), "");
    }
    let half_a_list = format!("echo '{A}, Enabled'; echo 'Unable to determine the device handle'; exit 0");
    for (first, options, cause) in [
        ("", &["--gpu=0000:3b:00.0", "--gpu=0000:99:00.0"][..], "No devices were found"),
        (&half_a_list, &[], "Unable to determine"),
        ("exit 0", &[], "listed none"),
    ] {
        reset(&pod, first, options).fails(&[cause]);
        assert_eq!(pod.read("/calls"), "");
    }
}

#[test]
fn a_failed_reset_or_check_reports_no_recovery() {
    let pod = pod!();
    for (call, cause) in [("--gpu-reset", "stop whatever uses the GPU"), ("-q", "does not answer")] {
        let first = format!("if [ $1 = {call} ]; then echo 'In use by another client'; exit 255; fi");
        reset(&pod, &first, &[]).fails(&[cause, "exited with 255", "In use by another client"]);
        assert!(pod.read("/calls").contains(&format!("-pm 1 -i {A}")));
        assert_eq!(pod.read("/dev/kmsg"), "");
    }
}

#[test]
fn a_reset_under_way_is_finished_after_sigterm() {
    let pod = pod!();
    let mut running = reset(&pod, "if [ $1 = --gpu-reset ]; then echo busy; read -r _ < /gate; fi", &[]).start();
    assert_eq!(running.line(), "busy\n");
    assert!(haulout_runner::gpu_lock::is_work_under_way(&pod.host("/")), "the agent's probes are kept away");
    running.terminate();
    pod.open_gate();
    assert_eq!((running.end().code, pod.read("/dev/kmsg")), (0, recovery(A) + &recovery(B)));
}

#[test]
fn the_driver_containers_tool_runs_in_its_root_and_reports_on_the_host() {
    let pod = pod!();
    pod.runner(&["gpu-reset", "/root"]).fails(&["no nvidia-smi", DRIVER]);
    pod.driver_tool("nvidia-smi", &nvidia_smi(""));
    pod.tool("mount", r#"echo "mount $*""#);
    let output = reset(&pod, "exit 18", &["--gpu=0000:3b:00.0"]).passes();
    assert_eq!(output, format!("mount --bind /sys {DRIVER}/sys\n"));
    assert_eq!(pod.read(&format!("{DRIVER}/calls")), format!("--gpu-reset -i {B}\n-q -i {B}\n"));
    assert_eq!((pod.read("/calls"), pod.read("/dev/kmsg")), (String::new(), recovery(B)));
}

#[test]
fn without_a_kernel_log_the_reset_fails_although_syslog_listens() {
    let pod = pod!();
    let runner = reset(&pod, "", &["--gpu=0000:3b:00.0"]);
    fs::remove_file(pod.host("/dev/kmsg")).unwrap();
    // By way of a link, since a socket's path must be short.
    let short = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(pod.host("/dev"), short.path().join("dev")).unwrap();
    let _syslog = UnixDatagram::bind(short.path().join("dev/log")).unwrap();
    runner.fails(&["was reset, but no monitor will know", "/dev/kmsg"]);
}
