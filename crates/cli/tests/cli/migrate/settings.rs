//! Each kind of file, with what is easy to get wrong about it.

use serde_json::json;

use crate::migrate::{assert_notes, convert, faults, try_convert};

#[test]
fn what_a_rule_set_leaves_out_is_false() {
    let migration = convert(
        r#"
        circuitBreaker = {percentage = 0, maxNodes = 3}
        rule-sets = [
          {name = "off", cordon.shouldCordon = true},
          {name = "idle", enabled = true, match.all = [{kind = "Node", expression = "true"}]},
          {name = "mark", enabled = true, priority = 3, label = {key = "a", value = "no"}, colour = 1, match.any = [
            {kind = "HealthEvent", expression = "  event.isFatal\n  && true\n"},
          ]},
        ]"#,
    );
    let rule = json!({"name": "mark", "priority": 3, "cordon": false, "label": {"key": "a", "value": "no"},
        "any": [{"event": "  event.isFatal\n  && true\n"}]});
    let faults = faults(&migration);
    assert_eq!((&faults["mode"], &faults["rules"]), (&json!("Quarantine"), &json!([rule])));
    assert_eq!(faults["breaker"], json!({"enabled": true, "percent": 50, "minNodes": 1}));
    assert_notes(
        &migration,
        &["\"off\" is left out", "\"idle\" is left out", "colour", "maxNodes", "maxUnavailable is 10%"],
    );
}

#[test]
fn no_rule_sets_is_not_the_default_rule() {
    assert_eq!(faults(&convert("label-prefix = 'a.io/'"))["rules"], json!([]));
}

#[test]
fn the_most_specific_namespace_comes_first_and_the_star_is_the_fallback() {
    let migration = convert(
        r#"
        evictionTimeoutInSeconds = "90"
        deleteAfterTimeoutMinutes = 0
        systemNamespaces = ""
        userNamespaces = [
          {name = "*", mode = "Immediate"}, {name = "ml-*", mode = "DeleteAfterTimeout"},
          {name = "ml-train-*", mode = "AllowCompletion"}, {name = "ml-a", mode = "Immediate"},
        ]"#,
    );
    let expected = json!({"mode": "Immediate", "gracePeriod": "90s", "rules": [
        {"namespace": "ml-a", "mode": "Immediate"},
        {"namespace": "ml-train-*", "mode": "AllowCompletion"},
        {"namespace": "ml-*", "mode": "DeleteAfterTimeout"},
    ]});
    assert_eq!(faults(&migration)["drain"], expected);
    assert_notes(&migration, &["not the harshest", "mode is Observe"]);
}

#[test]
fn pod_policies_keep_their_order_and_never_evict_more_than_they_did() {
    let migration = convert(
        r#"podDrainPolicies = [
          {name = "a", namespace = "*", podSelector = "tier=web", mode = "Immediate"},
          {name = "b", namespace = "ml", ownerKinds = ["Job"], mode = "Immediate"},
        ]"#,
    );
    let expected = json!({"mode": "Ignore", "rules": [
        {"podSelector": {"matchLabels": {"tier": "web"}}, "mode": "Immediate"},
        {"namespace": "ml", "mode": "AllowCompletion"},
    ]});
    assert_eq!(faults(&migration)["drain"], expected);
    assert_notes(&migration, &["drain.mode is Ignore", "ownerKinds", "changed to AllowCompletion"]);
}

#[test]
fn a_custom_drains_timeout_is_seconds_or_a_duration() {
    for (timeout, expected) in
        [("'1800'", json!("1800s")), ("'30m'", json!("30m")), ("60", json!("60s")), ("'0'", json!(null))]
    {
        let config = format!(
            "[customDrain]\nenabled = true\ntemplateFileName = 't.yaml'\napiGroup = 'a.io'\nversion = 'v1'\n\
             kind = 'Drain'\nstatusConditionType = 'Done'\ntimeout = {timeout}"
        );
        let migration = try_convert(&[("a.toml", &config), ("t.yaml", "id: {{ .EventID }}")]).unwrap();
        let drain = &faults(&migration)["drain"];
        assert_eq!((&drain["mode"], &drain["custom"]["timeout"]), (&json!("AllowCompletion"), &expected));
    }
}

const RESET: &str = "[remediationActions.COMPONENT_RESET]\napiGroup = 'janitor.dgxc.nvidia.com'\nversion = 'v1alpha1'\n\
    kind = 'GPUReset'\ncompleteConditionType = 'Complete'\ntemplateFileName = 't.yaml'\nequivalenceGroup = 'reset'\n";

#[test]
fn an_action_takes_none_of_haulouts_defaults() {
    let config = format!("maxRemediationAttempts = 3\n{RESET}[updateRetry]\nmaxRetries = 5");
    let migration = try_convert(&[("a.toml", &config), ("t.yaml", "a: {{ .Nodename }}\n")]).unwrap();
    let action = json!({"apiVersion": "janitor.dgxc.nvidia.com/v1alpha1", "kind": "GPUReset", "condition": "Complete",
        "template": "a: {{ .Nodename }}\n", "group": "reset", "supersededBy": [], "perGPU": false, "attempts": 3});
    assert_eq!(faults(&migration)["repair"], json!({"actions": {"COMPONENT_RESET": action}, "ladder": []}));
    assert_notes(&migration, &["mode is Repair", "updateRetry", "no field .Nodename", "every fatal fault"]);
}

#[test]
fn a_template_must_make_its_actions_kind() {
    let error = try_convert(&[("a.toml", RESET), ("t.yaml", "kind: RebootNode")]).unwrap_err();
    assert!(error.contains("it is \"GPUReset\", but t.yaml makes a \"RebootNode\""), "{error}");
}

#[test]
fn overrides_need_their_switch() {
    let rules = "rules = [{name = 'a', when = 'true', override = {isHealthy = false}}]";
    let (off, on) = (convert(rules), convert(&format!("enabled = true\n{rules}")));
    assert_eq!(faults(&off)["overrides"], json!(null));
    assert_notes(&off, &["enabled is not true"]);
    assert_eq!(faults(&on)["overrides"], json!([{"name": "a", "when": "true", "isHealthy": false}]));
    assert_notes(&on, &["false has no effect"]);
}

#[test]
fn an_empty_list_of_checks_still_means_all() {
    assert_eq!(faults(&convert("includeChecks = []"))["dedup"], json!({"checks": []}));
}

#[test]
fn errors_name_the_file_and_the_key() {
    let set = |body: &str| format!("[[rule-sets]]\nname = 'a'\nenabled = true\n{body}");
    for (text, expected) in [
        (set("match.all = [{kind = 'Pod', expression = 'true'}]"), "rule-sets[0].match.all[0].kind: \"Pod\""),
        (set("match.any = [{kind = 'Node', expression = 'event.isFatal'}]"), "rule-sets[0]: any[0].node: event is not"),
        (set("taint = {key = 'a', effect = 'Never'}"), "rule-sets[0].taint.effect: unknown variant"),
        (set("cordon.shouldCordon = 'false'"), "rule-sets[0].cordon.shouldCordon: invalid type"),
        (set("Enabled = false"), "rule-sets[0].enabled: it is set as"),
        ("circuitBreaker.percentage = 101".into(), "circuitBreaker.percentage: 101"),
        ("circuitBreaker.duration = 5".into(), "circuitBreaker.duration: \"5\" is not a duration"),
        ("deleteAfterTimeoutMinutes = -1".into(), "deleteAfterTimeoutMinutes: \"-1\""),
        ("systemNamespaces = '('".into(), "systemNamespaces: regex"),
        ("userNamespaces = [{name = '[ab]', mode = 'Immediate'}]".into(), "userNamespaces[0].name"),
        ("userNamespaces = [{name = 'a'}]".into(), "userNamespaces[0].mode: it is missing"),
        (RESET.into(), "remediationActions.COMPONENT_RESET.templateFileName: t.yaml was not given"),
        ("includeChecks = []\nlabel-prefix = ''".into(), "it mixes dedup and quarantine"),
        ("a = 1\nb = ".into(), "it is not TOML (line 2"),
    ] {
        let error = try_convert(&[("a.toml", &text)]).unwrap_err();
        assert!(error.starts_with(&format!("a.toml: {expected}")), "{error}");
    }
}
