//! The monitors' files and flags, made up in the shapes of NVSentinel's chart.

use haulout_api::fleet_policy::MonitorMode::{Act, Off, Report};
use haulout_cli::migrate::Migration;
use haulout_health::Monitor;
use serde_json::{Value, json};

use crate::migrate::{assert_notes, config_map, convert, faults, monitors, try_convert};

const STORE_ONLY: &str = "--processing-strategy=STORE_ONLY";

fn workload(kind: &str, program: &str, args: &[&str]) -> Value {
    let pod = json!({"spec": {"containers": [{"name": program, "args": args}]}});
    json!({"kind": kind, "metadata": {"name": program}, "spec": {"template": pod}})
}

fn try_dump(objects: &[Value]) -> Result<Migration, String> {
    try_convert(&[("a.json", &json!({"kind": "List", "items": objects}).to_string())])
}

/// A monitor's workload and its ConfigMap.
fn monitor(program: &str, args: &[&str], files: Value) -> Migration {
    try_dump(&[config_map(program, files), workload("DaemonSet", program, args)]).unwrap()
}

#[test]
fn each_programs_strategy_is_its_monitors_mode() {
    for (program, kind, ours) in [
        ("syslog-health-monitor", "DaemonSet", Monitor::KernelLog),
        ("gpu-health-monitor", "DaemonSet", Monitor::Gpu),
        ("nic-health-monitor", "DaemonSet", Monitor::Nic),
        ("health-events-analyzer", "Deployment", Monitor::Patterns),
        ("kubernetes-object-monitor", "Deployment", Monitor::Objects),
        ("slurm-drain-monitor", "Deployment", Monitor::Slurm),
        ("maintenance-notifier", "Deployment", Monitor::CloudNotices),
    ] {
        for (args, mode) in [
            (&[][..], Act),
            (&["--processing-strategy=EXECUTE_REMEDIATION"], Act),
            (&[STORE_ONLY], Report),
            (&["--verbose", "--processing-strategy", "STORE_ONLY", "--port", "1"], Report),
        ] {
            let migration = try_dump(&[workload(kind, program, args)]).unwrap();
            assert_eq!(migration.policy.spec.monitors.mode(ours), mode, "{program} {args:?}");
            assert_notes(&migration, &[&format!("(monitors.{ours}). Run one of each pair"), "only its flags"]);
        }
        let error = try_dump(&[workload(kind, program, &["--processing-strategy=store_only"])]).unwrap_err();
        assert!(error.starts_with(&format!("{kind} {program}: --processing-strategy: \"store_only\"")), "{error}");
    }
}

#[test]
fn what_is_not_given_is_said_to_keep_its_default() {
    assert_notes(&convert("nicExclusionRegex = ''"), &["monitors.nic.mode is the default, Report"]);
    assert_notes(&convert("label-prefix = 'a.io/'"), &["monitors.kernelLog runs by default", "monitors.gpu runs by"]);
}

#[test]
fn a_boolean_flag_does_not_take_the_next_word() {
    let args = ["--circuit-breaker-enabled=true", "--dry-run", "false"];
    assert_eq!(faults(&try_dump(&[workload("Deployment", "q", &args)]).unwrap())["mode"], "DryRun");
}

#[test]
fn the_daemon_sets_of_one_monitor_must_agree() {
    let syslog = |args: &[&str]| workload("DaemonSet", "syslog-health-monitor", args);
    let both = try_dump(&[syslog(&["--kata-enabled", "false"]), syslog(&["--kata-enabled", "true"])]).unwrap();
    assert_notes(&both, &["Kata nodes"]);
    assert!(try_dump(&[syslog(&[]), syslog(&[STORE_ONLY])]).unwrap_err().contains("are different"));
}

const NIC_PATTERNS: &str = "nicDriverDetection.patterns = [
    {name = 'cmd_exec_timeout', enabled = true, processingStrategy = 'EXECUTE_REMEDIATION'},
    {name = 'health_poll_failed', enabled = true}, {name = 'unrecoverable_err'}, {name = 'efa_x', enabled = true},
]";

#[test]
fn a_log_pattern_acts_only_where_it_did() {
    let checks = "--checks=SysLogsXIDError, SysLogsNICDriverError";
    let run = |args: &[&str]| monitor("syslog-health-monitor", args, json!({"nic-driver.toml": NIC_PATTERNS}));
    for (migration, expected) in [
        (run(&[checks]), [Act, Off, Act, Act, Off, Off, Report]),
        (run(&[checks, STORE_ONLY]), [Report, Off, Act, Report, Off, Off, Report]),
        (run(&[]), [Act, Act, Off, Off, Off, Off, Off]),
        (convert(NIC_PATTERNS), [Act, Act, Report, Report, Off, Off, Report]),
    ] {
        let ours = &migration.policy.spec.monitors;
        assert_eq!(ours.mode(Monitor::KernelLog), Act);
        let gpu = ["SysLogsXIDError", "SysLogsSXIDError"].map(|check| ours.kernel_log.mode_of(check, "79"));
        let nic =
            ["cmd_exec_timeout", "health_poll_failed", "unrecoverable_err", "access_reg_failed", "health_fatal_error"]
                .map(|pattern| ours.kernel_log.mode_of("SysLogsNICDriverError", pattern));
        assert_eq!([&gpu[..], &nic[..]].concat(), expected);
    }
    assert_notes(&run(&[checks]), &["\"efa_x\" has no counterpart"]);
}

#[test]
fn off_is_quoted_since_kubectl_would_read_false() {
    let yaml = monitor("syslog-health-monitor", &[], json!({})).yaml().unwrap();
    assert!(["\"Off\"", "'Off'"].iter().any(|off| yaml.contains(&format!("SysLogsNICDriverError: {off}"))), "{yaml}");
}

#[test]
fn cancellations_replace_the_default() {
    let rules = "cancellations = [{onErrorCode = '1', cancelErrorCodes = ['2', '3']}]";
    for (enabled, expected) in
        [(true, json!([{"onErrorCode": "1", "cancelErrorCodes": ["2", "3"]}])), (false, json!([]))]
    {
        let migration = convert(&format!("[[checks]]\nname = 'SysLogsXIDError'\nenabled = {enabled}\n{rules}"));
        assert_eq!(monitors(&migration)["kernelLog"], json!({"cancellations": expected}));
    }
}

#[test]
fn the_gpu_monitors_ini_file_is_read() {
    let ini = "[logging]\nDateTimeFormat = %%H:%%M\n\n[dcgm]\npollintervalseconds = 30\nProbeDeadlineSeconds = 90\n\
               ProbeStoreOnly = False\n[dcgmfieldsmonitoring]\ngputemplimitstoreonly = true\n[dcgmhealthcheck]\n\
               SuppressedErrorCodes = DCGM_FR_NVLINK_DOWN, DCGM_FR_CLOCK_THROTTLE_POWER\n\
               [eventprocessors.platformconnector]\nSocketPath = /a.sock\n";
    let migration = monitor("gpu-health-monitor", &[], json!({"config.ini": ini, "dcgmerrorsmapping.csv": "A,NONE\n"}));
    let expected = json!({"mode": "Act", "interval": "30s", "timeout": "90s",
        "suppressedCodes": ["DCGM_FR_NVLINK_DOWN", "DCGM_FR_CLOCKS_EVENT_POWER"],
        "checks": [{"name": "GpuDcgmUnresponsive", "mode": "Act"}]});
    assert_eq!(monitors(&migration)["gpu"], expected);
    assert_notes(&migration, &["thermal margin", "dcgmerrorsmapping.csv is not carried over"]);
    assert!(!migration.notes.iter().any(|note| note.contains("unknown") || note.contains("not recognised")));

    let ini = "[dcgmhealthcheck]\nSuppressedErrorCodes = \n[dcgm]\nProbeDeadlineSeconds = 0\nProbeStoreOnly = false";
    let unwatched = try_convert(&[("config.ini", ini)]).unwrap();
    assert_eq!(monitors(&unwatched)["gpu"], json!({"checks": [{"name": "GpuDcgmUnresponsive", "mode": "Off"}]}));
}

#[test]
fn only_the_listed_nic_checks_and_counters_run() {
    let config = "nicInclusionRegexOverride = '^mlx5_0$, ^ibp'\n[counterDetection]\nenabled = true\ncounters = [
        {name = 'link_downed', enabled = true, thresholdType = 'delta'},
        {name = 'symbol_error', enabled = false, thresholdType = 'delta'},
        {name = 'rx_errors', enabled = true, thresholdType = 'velocity', threshold = 2.5, velocityUnit = 'minute'},
        {name = 'efa_rx_drops', enabled = true, thresholdType = 'delta'},
    ]";
    let args =
        ["--checks", "InfiniBandStateCheck,InfiniBandDegradationCheck,EFACheck", "--state-polling-interval", "2s"];
    let migration = monitor("nic-health-monitor", &args, json!({"config.toml": config}));
    let counters = migration.policy.spec.monitors.nic.settings().unwrap().counters;
    let counters: Vec<_> = counters.iter().map(|it| format!("{} {} {:?}", it.name, it.threshold, it.per)).collect();
    // EFA's eight, of which NVSentinel knows nothing, stay on between them.
    assert_eq!([&counters[0], &counters[1]], ["link_downed 0 Poll", "rx_drops 160 Minute"]);
    assert_eq!(counters[9..], ["rx_errors 2.5 Minute"]);
    let nic = &monitors(&migration)["nic"];
    let off = ["EthernetStateCheck", "InfiniBandCharDeviceCheck", "EthernetDegradationCheck"];
    assert_eq!(
        json!([nic["interval"], nic["include"], nic["disabledChecks"]]),
        json!(["2s", ["^mlx5_0$", "^ibp"], off])
    );
    assert_notes(&migration, &["EFACheck has no counterpart", "\"efa_rx_drops\" has no counterpart"]);

    let off = ["InfiniBandCharDeviceCheck", "InfiniBandDegradationCheck", "EthernetDegradationCheck"];
    let migration = convert("counterDetection.enabled = false\ncharDeviceCheck.issm = 'never'");
    assert_eq!(monitors(&migration)["nic"], json!({"disabledChecks": off}));
}

#[test]
fn the_analyzers_rules_are_told_by_name() {
    let rules = "rules = [
        {name = 'MultipleRemediations', evaluate_rule = true, recommended_action = 'REPLACE_VM', stage = ['{}']},
        {name = 'RepeatedXIDErrorOnSameGPU', evaluate_rule = true, processing_strategy = 'STORE_ONLY'},
        {name = 'RepeatedXID31OnSameGPU', evaluate_rule = true, recommended_action = 'RUN_DCGMEUD'},
        {name = 'XIDErrorSoloNoBurst', evaluate_rule = false},
        {name = 'Mine', evaluate_rule = true, stage = ['{}']},
    ]";
    let migration = monitor("health-events-analyzer", &[], json!({"config.toml": rules}));
    let patterns = migration.policy.spec.monitors.patterns.patterns().unwrap();
    let on: Vec<_> = patterns.iter().filter(|it| it.enabled).map(|it| json!([it.name, it.action, it.fatal])).collect();
    let expected = json!([
        ["MultipleRemediations", "REPLACE_VM", true],
        ["RepeatedXIDErrorOnSameGPU", "CONTACT_SUPPORT", false],
        ["RepeatedXID31OnSameGPU", "RUN_DCGMEUD", false],
    ]);
    assert_eq!((json!(on), patterns.len()), (expected, 22));
    assert_notes(&migration, &["\"Mine\" is a custom pipeline", "RepeatedXIDErrorOnSameGPU is made non-fatal"]);
}

fn object_policy(name: &str, resource: &str, when: &str, event: &str) -> String {
    format!(
        "[[policies]]\nname = '{name}'\nenabled = true\nresource = {{version = 'v1', {resource}}}\n\
         predicate.expression = '{when}'\nnodeAssociation.expression = 'resource.spec.nodeName'\nhealthEvent = {{{event}}}\n"
    )
}

#[test]
fn an_object_policy_may_act_under_a_monitor_that_only_stores() {
    let event = "processingStrategy = 'EXECUTE_REMEDIATION', recommendedAction = 'FIX', drainOverrides.Skip = true";
    let config = object_policy("A", "kind = 'Node'", "true", event) + &object_policy("B", "kind = 'Pod'", "true", "");
    let migration = monitor("kubernetes-object-monitor", &[STORE_ONLY], json!({"config.toml": config}));
    let expected = json!({"mode": "Act", "policies": [
        {"name": "A", "mode": "Act", "resource": {"apiVersion": "v1", "kind": "Node"}, "when": "true",
            "event": {"recommendedAction": "CONTACT_SUPPORT", "drainOverrides": {"skip": true}}},
        {"name": "B", "mode": "Report", "resource": {"apiVersion": "v1", "kind": "Pod"}, "when": "true",
            "node": "resource.spec.nodeName", "event": {}},
    ]});
    assert_eq!(monitors(&migration)["objects"], expected);
    assert_notes(&migration, &["\"FIX\" is no action"]);
}

#[test]
fn an_object_policy_that_cannot_be_carried_is_listed() {
    let config = [
        object_policy("A", "kind = 'Secret'", "true", ""),
        object_policy("B", "kind = 'Node'", "other.ready", ""),
        object_policy("C", "kind = 'Node'", "true", "").replace("enabled = true", ""),
        object_policy("D", "kind = 'Node', only = 'some'", "true", ""),
    ];
    let migration = convert(&config.concat());
    let policies = &migration.policy.spec.monitors.objects.policies;
    assert_eq!(policies.iter().map(|it| (it.name.as_str(), it.mode)).collect::<Vec<_>>(), [("D", Some(Report))]);
    let left_out =
        ["\"A\" is left out: resource.kind", "\"B\" is left out: when", "\"C\" is left out", "left out: only"];
    assert_notes(&migration, &left_out);
}

#[test]
fn slurm_needs_a_namespace() {
    let migration = convert("patterns = [{regex = 'a', checkName = 'A'}]");
    assert_eq!(monitors(&migration), json!(null));
    assert_notes(&migration, &["namespace: the monitor is left out"]);
}

#[test]
fn only_the_enabled_cloud_is_carried() {
    let config = |cloud: &str| {
        let [aws, gcp, lambda] = ["aws", "gcp", "lambda"].map(|name| name == cloud);
        convert(&format!(
            "triggerQuarantineWorkflowTimeLimitMinutes = 45\npostMaintenanceHealthyDelayMinutes = 0\nclusterName = 'c'\n\
             aws = {{enabled = {aws}, region = 'eu-west-1', pollingIntervalSeconds = 90, endpointOverride = ''}}\n\
             gcp = {{enabled = {gcp}, targetProjectId = 'p-1', apiPollingIntervalSeconds = 30, logFilter = 'a=\"b\"'}}\n\
             lambda.enabled = {lambda}"
        ))
    };
    let aws = json!({"aws": {"region": "eu-west-1"}, "pollInterval": "90s", "leadTime": "45m"});
    assert_eq!(monitors(&config("aws"))["cloudNotices"], aws);
    let gcp = json!({"gcp": {"project": "p-1", "logFilter": "a=\"b\""}, "pollInterval": "30s", "leadTime": "45m"});
    assert_eq!(monitors(&config("gcp"))["cloudNotices"], gcp);
    assert_notes(&config("lambda"), &["lambda: not carried over", "no cloud is asked"]);
}

#[test]
fn the_labeler_keeps_the_counts_that_need_only_the_node() {
    let class = |name: &str, prefix: &str, expression: &str| {
        format!(
            "[[classes]]\nname = 'x{name}'\nenabled = true\ngroupingLabels = ['zone']\ncurrentExpression = '{expression}'\n\
             labels = {{current = '{prefix}/{name}.count.current', expected = '{prefix}/{name}.count.expected'}}\n\
             expectedCountOverrides = [{{count = 8, matchLabels = {{Pool = 'a'}}}}]\n"
        )
    };
    let theirs = "nvsentinel.dgxc.nvidia.com";
    let classes = [class("gpu", theirs, "4"), class("nic", theirs, "size(resourceSlices)"), class("fpga", "a.io", "1")];
    let args = [
        "--assume-driver-installed",
        "--kata-label",
        "a.io/kata",
        "--driver-app-label=mine",
        "--expected-device-counts-config-file",
        "/c.toml",
    ];
    let migration = monitor("labeler", &args, json!({"c.toml": format!("enabled = true\n{}", classes.concat())}));
    let expected = json!({"assumeDriverInstalled": true, "kataLabel": "a.io/kata", "counts": [
        {"name": "gpu", "current": "4", "groupBy": ["zone"], "expected": [{"matchLabels": {"Pool": "a"}, "count": 8}]},
    ]});
    assert_eq!(monitors(&migration)["labels"], expected);
    assert_notes(
        &migration,
        &["\"xnic\" is left out", "\"xfpga\" is left out", "--driver-app-label: not carried over"],
    );
    assert_eq!(monitors(&monitor("labeler", &[], json!({})))["labels"], json!({"counts": []}));
}

#[test]
fn errors_name_the_file_and_the_cause() {
    let counter = |keys: &str| {
        format!("counterDetection = {{enabled = true, counters = [{{name = 'rx_errors', enabled = true, {keys}}}]}}")
    };
    let twice = object_policy("A", "kind = 'Node'", "true", "").repeat(2);
    for (name, text, expected) in [
        ("a.toml", counter("thresholdType = 'Delta'"), "counterDetection.counters[0].thresholdType: \"Delta\""),
        ("a.toml", counter("thresholdType = 'velocity'"), "counterDetection.counters[0].velocityUnit: \"\""),
        ("a.toml", counter("thresholdType = 'delta', threshold = -1"), "counterDetection.counters[0].threshold"),
        ("a.toml", "nicExclusionRegex = '('".into(), "monitors.nic.exclude"),
        ("a.toml", twice, "monitors.objects.policies[1].name"),
        ("a.toml", "namespace = 'a'\npatterns = [{regex = '(', checkName = 'A'}]".into(), "monitors.slurm.patterns[0]"),
        ("a.toml", "gcp.enabled = true".into(), "gcp.targetProjectId: it is missing"),
        ("a.ini", "[dcgm]\nProbeDeadlineSeconds = soon".into(), "dcgm.ProbeDeadlineSeconds: \"soon\""),
        ("a.ini", "[dcgm]\nPollIntervalSeconds = 9000".into(), "monitors.gpu.interval"),
        ("a.ini", "[dcgm]\na = 1\na = 2".into(), "it sets a twice in [dcgm]"),
        ("a.ini", "[dcgm".into(), "it is not INI"),
    ] {
        let error = try_convert(&[(name, &text)]).unwrap_err();
        assert!(error.starts_with(&format!("{name}: {expected}")), "{error}");
    }
}
