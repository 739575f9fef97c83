use haulout_figures::Format::{self, *};
use haulout_figures::{MAX_FIGURES, Unreadable, Value, read};

const NCCL: &str = include_str!("fixtures/nccl-tests.log");
const NVBANDWIDTH: &str = include_str!("fixtures/nvbandwidth.log");
const NVBANDWIDTH_JSON: &str = include_str!("fixtures/nvbandwidth.json");
const BURN: &str = include_str!("fixtures/gpu-burn.log");
const IB: &str = include_str!("fixtures/ib_write_bw.log");
const DCGM_3: &str = include_str!("fixtures/dcgmi-3.log");
const DCGM_4: &str = include_str!("fixtures/dcgmi-4.log");
const DCGM_3_JSON: &str = include_str!("fixtures/dcgmi-3.json");
const DCGM_4_JSON: &str = include_str!("fixtures/dcgmi-4.json");
const OWN: &str = include_str!("fixtures/figures.log");

const COPIES: &str = "device_to_device_bidirectional_memcpy_read_ce 388.75 GB/s, host_to_device_memcpy_ce 27.4 GB/s";
const MISMATCH: &str = "A memory mismatch was detected on GPU 1, but no error was reported by CUDA or NVML.";
const SAMPLES: [(Format, &str, &str); 10] = [
    (NcclTests, NCCL, "busbw 467.33 GB/s"),
    (Nvbandwidth, NVBANDWIDTH, COPIES),
    (Nvbandwidth, NVBANDWIDTH_JSON, COPIES),
    (GpuBurn, BURN, "gflops 48100 Gflop/s"),
    (IbWriteBw, IB, "bandwidth 390.25 Gb/s"),
    (DcgmiDiag, DCGM_3, ""),
    (DcgmiDiag, DCGM_4, ""),
    (DcgmiDiag, DCGM_3_JSON, ""),
    (DcgmiDiag, DCGM_4_JSON, ""),
    (Figures, OWN, "score 7 , tokens 1190 tok/s"),
];

#[track_caller]
fn figures(format: Format, log: &str) -> String {
    let figures = read(format, log).unwrap().figures.into_iter();
    Vec::from_iter(figures.map(|(name, figure)| format!("{name} {} {}", figure.value, figure.unit))).join(", ")
}

#[track_caller]
fn failure(format: Format, log: &str) -> String {
    read(format, log).unwrap().failure.unwrap()
}

#[track_caller]
fn could_not_run(format: Format, log: &str) -> String {
    match read(format, log) {
        Err(Unreadable::CouldNotRun(why)) => why,
        other => panic!("{other:?}"),
    }
}

/// A DCGM 4 table of tests, each with a section, a result for GPU 0 and a message.
fn dcgm_table(tests: &[(&str, &str, &str)]) -> String {
    let rows = tests.iter().map(|(section, status, message)| {
        let warning = if message.is_empty() { String::new() } else { format!("| Warning: GPU0 | {message} |\n") };
        format!("+-----  {section}  ---+---+\n| test | {status} |\n| | GPU0: {status} |\n{warning}")
    });
    format!("| Diagnostic | Result |\n{}+---+---+\n", String::from_iter(rows))
}

#[test]
fn each_sample_gives_its_worst_figures() {
    for (format, log, expected) in SAMPLES {
        assert_eq!(figures(format, log), expected);
        assert_eq!(read(format, log).unwrap().failure.is_some(), format == DcgmiDiag);
    }
}

#[test]
fn terminals_and_launchers_change_nothing() {
    for (format, log, _) in SAMPLES {
        let wrap =
            |before: &str, after: &str| String::from_iter(log.lines().map(|line| format!("{before}{line}{after}")));
        for variant in [
            format!("\u{feff}{log}"),
            format!("{{\"level\": \"info\"}}\n{{ noise\n{log}exit 0\n"),
            wrap("", "\r\n"),
            wrap("\r", ""),
            wrap("\x1b[1;32m", "\x1b[0m\n"),
            wrap("[1,0]<stdout>:", "\n"),
            wrap(" 0: ", "\n"),
            wrap("2026-03-01T10:00:00.123456789Z ", "\n"),
        ] {
            assert_eq!(read(format, &variant), read(format, log), "{variant}");
        }
    }
}

#[test]
fn a_log_cut_anywhere_is_unreadable_or_gives_the_whole_result() {
    for (format, log, _) in SAMPLES {
        for end in 0..log.len() {
            let cut = read(format, &log[..end]);
            assert!(cut.is_err() || cut == read(format, log) && log.len() - end < 100, "{}", &log[..end]);
        }
    }
}

#[test]
fn a_finished_run_does_not_excuse_an_unfinished_one() {
    for (format, log, _) in SAMPLES.into_iter().filter(|(format, ..)| *format != DcgmiDiag) {
        let half = &log[..log.len() * 3 / 4];
        assert!(read(format, &format!("{log}{half}")).is_err(), "{log}");
        assert!(format == Figures || read(format, &format!("{half}\n{log}")).is_err(), "{log}");
    }
}

#[test]
fn another_tools_log_is_unreadable() {
    for (format, ..) in SAMPLES {
        for (_, log, _) in SAMPLES.into_iter().filter(|(other, ..)| *other != format) {
            assert!(read(format, log).is_err(), "{format}: {log}");
        }
    }
}

#[test]
fn the_worst_of_several_runs_counts() {
    for (format, log, from, to, expected) in [
        (NcclTests, NCCL, "467.33", "200.00", "busbw 200 GB/s"),
        (GpuBurn, BURN, "48100", "40000", "gflops 40000 Gflop/s"),
        (IbWriteBw, IB, "390.25", "190.25", "bandwidth 190.25 Gb/s"),
    ] {
        assert_eq!(figures(format, &format!("{log}{}{log}", log.replace(from, to))), expected);
    }
}

#[test]
fn nccl_columns_are_found_by_their_header() {
    for (header, row) in [
        ("type time algbw busbw error time algbw busbw error", "float 9.1 5.00 8.75 2e-07 9.1 5.10 8.90 2e-07"),
        ("type redop time algbw busbw error time algbw busbw error", "float 9.1 5.00 8.75 0e+00 9.1 5.10 8.90 N/A"),
        ("type redop root time algbw busbw #wrong", "half sum -1 9.1 5.00 8.75 0"),
        (
            "type redop root cputime algbw busbw #wrong i_min cputime algbw busbw #wrong i_min timestamp",
            "float none -1 9.1 5.10 8.90 0 1.5 9.1 5.00 8.75 N/A 1.5 2026-03-01 10:00:00",
        ),
    ] {
        let log = format!("# size count {header}\n4096 1024 {row}\n# Out of bounds values : 0 OK");
        assert_eq!(figures(NcclTests, &log), "busbw 8.75 GB/s");
        assert_eq!(read(NcclTests, &log).unwrap().failure, None);
    }
}

#[test]
fn nccl_logging_may_split_a_row() {
    let noise = "gpu-1:71:71 [0] NCCL INFO Connected all rings\n";
    for (from, to) in [
        ("-1   4012.3", format!("-1{noise}{noise}   4012.3")),
        ("0   4020.8", format!("0{noise}   4020.8")),
        ("467.33       0", format!("467.33       0{noise}")),
    ] {
        assert!(NCCL.contains(from));
        assert_eq!(read(NcclTests, &NCCL.replace(from, &to)), read(NcclTests, NCCL));
    }
}

#[test]
fn a_smaller_size_never_stands_in_for_a_broken_row() {
    for (from, to) in [("467.33", "nan"), ("467.33", ""), ("4012.3", "4012.3 7.5"), ("467.33", "-4")] {
        assert!(matches!(read(NcclTests, &NCCL.replace(from, to)), Err(Unreadable::Garbled(_))), "{to}");
    }
    assert!(matches!(read(IbWriteBw, &IB.replace("391.00", "")), Err(Unreadable::Garbled(_))));
}

#[test]
fn wrong_nccl_results_are_a_failure() {
    assert!(failure(NcclTests, &NCCL.replace("467.33       0", "467.33   1e+06")).contains("1073741824 bytes"));
    assert!(failure(NcclTests, &NCCL.replace("0 OK", "8 FAILED")).contains("8 FAILED"));
    assert_eq!(read(NcclTests, &NCCL.replace("251.446", "251.446 FAILED")), read(NcclTests, NCCL));
}

#[test]
fn a_missing_result_names_its_cause() {
    assert!(could_not_run(NcclTests, "gpu-1: Test CUDA failure common.cu:9 'out of memory'").contains("out of memory"));
    assert!(could_not_run(IbWriteBw, "Couldn't connect to peer:18515").contains("peer"));
    assert!(could_not_run(Nvbandwidth, "[CUDA_ERROR_NO_DEVICE] none in expression cuInit(0)").contains("NO_DEVICE"));
    assert!(could_not_run(DcgmiDiag, "Error: unable to establish a connection to the specified host").contains("host"));
    assert_eq!(could_not_run(DcgmiDiag, r#"{"DCGM Diagnostic": {"runtime_error": "paused"}}"#), "paused");
    assert_eq!(read(NcclTests, NCCL.split_once("(B)").unwrap().1), Err(Unreadable::StartMissing));
    assert_eq!(read(NcclTests, &NCCL.replace("467.33", "0.00")), Err(Unreadable::ZeroBandwidth));
}

#[test]
fn old_nvbandwidth_needs_no_closing_note_and_has_zeros_for_blanks() {
    let log = NVBANDWIDTH.split_once("NOTE").unwrap().0;
    assert_eq!(read(Nvbandwidth, log), Err(Unreadable::CutShort));
    assert_eq!(figures(Nvbandwidth, &log.replace("v0.8", "v0.1").replace("N/A", "0.00")), COPIES);
    assert_eq!(read(Nvbandwidth, &log.replace("v0.8", "v0.10.0")), Err(Unreadable::CutShort));
}

#[test]
fn of_too_many_nvbandwidth_tests_the_copy_engines_are_kept() {
    let case = |name: String| format!("Running {name}.\nbandwidth (GB/s)\n0\n0 9.00\nSUM {name} 9.00\n");
    let cases = String::from_iter((0..MAX_FIGURES).flat_map(|n| [format!("a{n}_sm"), format!("z{n}_ce")]).map(case));
    let kept = read(Nvbandwidth, &format!("{cases}NOTE: The reported results")).unwrap().figures;
    assert!(kept.len() == MAX_FIGURES && kept.keys().all(|name| name.ends_with("_ce")));
}

#[test]
fn data_that_arrives_changed_is_a_failure() {
    assert!(failure(Nvbandwidth, "Running a_ce.\n Invalid value when checking the pattern at 0x7f").contains("0x7f"));
    assert!(failure(IbWriteBw, &format!("{IB}VALIDATION: FAILED - 3 error(s)")).contains("3 error"));
}

#[test]
fn gpu_burn_errors_are_a_failure_whatever_the_verdict() {
    assert_eq!(failure(GpuBurn, &BURN.replace("1: OK", "1: FAULTY")), "GPU 1 is FAULTY");
    assert!(failure(GpuBurn, &BURN.replacen("errors: 0 - 0", "errors: 0 - 12  (WARNING!)", 1)).starts_with("GPU 1"));
}

#[test]
fn a_dead_worker_is_a_failure_only_if_it_had_worked() {
    assert_eq!(failure(GpuBurn, &BURN.replace("500 (30000", "-1 (48100")), "GPU 1 DIED under load");
    let log = "Couldn't init a GPU test: out of memory\n100.0%  proc'd: 900 (5000 Gflop/s) - -1 (0 Gflop/s)   \
               errors: 0 - 77  (DIED!)  temps: -- - --\nTested 2 GPUs:\nGPU 0: OK\nGPU 1: FAULTY";
    assert!(could_not_run(GpuBurn, log).contains("out of memory"));
}

#[test]
fn a_gpu_without_a_steady_speed_gives_no_figure() {
    let log = |reports: &[(u32, u32)]| {
        let line = |(percent, done): &(u32, u32)| {
            format!("{percent}.0%  proc'd: {done} (900 Gflop/s)  errors: 0  temps: --\n")
        };
        format!(
            "thus performing 10 iterations\n{}Tested 1 GPUs:\nGPU 0: OK",
            String::from_iter(reports.iter().map(line))
        )
    };
    assert_eq!(read(GpuBurn, &log(&[(100, 10)])), Err(Unreadable::TooShort(0)));
    assert_eq!(read(GpuBurn, &log(&[(5, 10), (10, 20), (100, 20)])), Err(Unreadable::Stalled(0)));
    assert_eq!(figures(GpuBurn, &log(&[(100, 500)])), "gflops 900 Gflop/s");
}

#[test]
fn perftests_megabytes_are_mebibytes() {
    for unit in ["MB/sec", "MiB/sec"] {
        let log = IB.replace("Gb/sec", unit).replace("390.25", "10000.00");
        assert_eq!(figures(IbWriteBw, &log), "bandwidth 83.886 Gb/s");
    }
}

#[test]
fn a_dcgm_failure_names_the_test_the_gpu_and_the_message() {
    for (log, test) in
        [(DCGM_3, "GPU Memory"), (DCGM_3_JSON, "GPU Memory"), (DCGM_4, "memory"), (DCGM_4_JSON, "memory")]
    {
        assert_eq!(failure(DcgmiDiag, log), format!("{test} failed on GPU 1: {MISMATCH}"));
        assert_eq!(read(DcgmiDiag, &log.replace("Fail", "Pass")), Ok(Default::default()));
    }
    let iterations = format!(r#"{{"Overall Result": "Fail", "iterations": [{DCGM_4_JSON}]}}"#);
    assert_eq!(read(DcgmiDiag, &iterations), read(DcgmiDiag, DCGM_4_JSON));
}

#[test]
fn dcgm_blames_the_hardware_only_for_hardware_errors() {
    let persistence = ("Deployment", "Fail", "Persistence mode for GPU 0 is disabled.");
    could_not_run(DcgmiDiag, &dcgm_table(&[persistence]));
    could_not_run(DcgmiDiag, &dcgm_table(&[("Hardware", "Fail", "Error using CUDA API cuInit")]));
    could_not_run(DcgmiDiag, &DCGM_4_JSON.replace("\"error_category\": 10", "\"error_category\": 3"));
    failure(DcgmiDiag, &dcgm_table(&[("Deployment", "Fail", "GPU 0 had uncorrectable memory errors")]));
    failure(DcgmiDiag, &dcgm_table(&[persistence, ("Stress", "Fail", "")]));
    assert_eq!(read(DcgmiDiag, &DCGM_4.replace("| Fail", "| Warn")), Ok(Default::default()));
}

#[test]
fn skipped_tests_are_no_pass() {
    let software = ("Deployment", "Pass", "");
    assert!(read(DcgmiDiag, &dcgm_table(&[software])).is_ok());
    assert_eq!(read(DcgmiDiag, &dcgm_table(&[software, ("Hardware", "Skip", "")])), Err(Unreadable::AllSkipped));
    assert_eq!(read(Nvbandwidth, "Waived:\nNOTE: The reported results"), Err(Unreadable::AllSkipped));
}

#[test]
fn a_fail_line_needs_no_done_and_is_safe_to_print() {
    let said = failure(Figures, &format!("haulout: fail bad\x07\u{202e}link {}", "é".repeat(300)));
    assert!(said.starts_with("bad link é") && said.chars().count() == 200);
}

#[test]
fn a_shell_trace_is_not_a_statement() {
    assert_eq!(read(Figures, &format!("+ echo 'haulout: fail no'\n{OWN}")), read(Figures, OWN));
    assert_eq!(read(Figures, "+ echo haulout: done"), Err(Unreadable::NotDone));
}

#[test]
fn a_malformed_line_is_named() {
    for statement in [
        "figure Name 1",
        "figure a",
        "figure a -1",
        "figure a inf",
        "figure a 1,5",
        "figure a 1 234",
        "figure a 1 µs",
        "figure score 1 x",
        "fail",
        "done now",
    ] {
        let line = format!("haulout: {statement}");
        assert!(read(Figures, &format!("{OWN}{line}\n{OWN}")).unwrap_err().to_string().contains(&line), "{line}");
    }
    let many = String::from_iter((0..=MAX_FIGURES).map(|n| format!("haulout: figure f{n} 1\n")));
    assert_eq!(read(Figures, &many), Err(Unreadable::TooManyFigures));
}

#[test]
fn a_value_is_a_plain_number() {
    for (number, text) in
        [(0.0, "0"), (-0.0, "0"), (12.5, "12.5"), (0.0014, "0.001"), (999_999_999_999.999, "999999999999.999")]
    {
        let value = Value::new(number).unwrap();
        assert_eq!(value.to_string(), text);
        assert_eq!(serde_json::from_str::<Value>(text).unwrap(), value);
        assert_eq!(serde_json::from_str::<Value>(&serde_json::to_string(&value).unwrap()).unwrap(), value);
    }
    assert_eq!([-1.0, f64::NAN, f64::INFINITY, 1e13].map(Value::new), [None; 4]);
}
