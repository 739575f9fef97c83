use haulout_health::HealthEvent;
use haulout_rules::{Expression, Scope, Subject};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::{event, on_small_stack};

fn ask(text: &str, scope: &mut Scope) -> Result<bool, String> {
    Expression::compile(text, &["event", "node"])?.holds(scope)
}

fn all_hold(mut scope: Scope, expressions: &[&str]) {
    for text in expressions {
        assert_eq!(ask(text, &mut scope), Ok(true), "{text}");
    }
}

fn scope() -> Scope {
    Scope::default().with_rule_event(&event())
}

#[test]
fn a_rule_sees_numbers_as_doubles_and_compares_them_with_integers() {
    all_hold(
        scope(),
        &[
            "size(event) == 18",
            "event.recommendedAction == 15 && event.recommendedAction in [15, 24] && event.recommendedAction > 2",
            "type(event.version) == double && event.processingStrategy == 0",
            "event.generatedTimestamp.seconds == 1787227200 && event.generatedTimestamp.nanos == 5e8",
            "event.entitiesImpacted.exists(e, e.entityType == 'PCI' && e.entityValue.startsWith('0000'))",
            "event.drainOverrides.force && !event.drainOverrides.skip && event.quarantineOverrides == null",
            "event.metadata['rack'] == 'r7' && has(event.metadata.rack) && !has(event.metadata.row)",
            "event.errorCode != null && '79' in event.errorCode && event.errorCode[1] == '45'",
        ],
    );
}

#[test]
fn what_is_empty_is_null_in_a_rule_and_empty_in_an_override() {
    let empty = HealthEvent::default();
    let nulls = "[event.errorCode, event.entitiesImpacted, event.metadata, event.generatedTimestamp].all(x, x == null)";
    all_hold(Scope::default().with_rule_event(&empty), &[nulls, "event.id == '' && !event.isFatal"]);
    all_hold(
        Scope::default().with_override_event(&empty),
        &["size(event) == 10", "event.errorCode == [] && event.metadata == {}", "event.recommendedAction == 'NONE'"],
    );
}

#[test]
fn a_node_has_labels_integers_and_no_status() {
    let node = json!({"metadata": {"generation": 2}, "spec": {"unschedulable": true}, "status": {"phase": "x"}});
    all_hold(
        Scope::default().with_node(&node),
        &["!('a' in node.metadata.labels)", "node.metadata.generation + 1 == 3", "node.spec.unschedulable"],
    );
    all_hold(Scope::default().with_node(&node), &["!has(node.status.phase)"]);
    all_hold(Scope::default().with_node(&json!(7)), &["node.metadata.labels == {} && node.spec == {}"]);
}

#[test]
fn macros_and_string_extensions_work() {
    all_hold(
        scope(),
        &[
            "event.message.lowerAscii().replace('gpu', 'card').trim().split(' ').exists(word, word == 'card')",
            "event.errorCode.map(c, int(c)).filter(c, c > 50) == [79] && event.errorCode.exists_one(c, c == '45')",
            "event.errorCode.join(event.nodeName) == '79gpu-145' && event.agent.indexOf('-') == 6",
            "strings.quote(event.nodeName) == '\"gpu-1\"' && '%s!'.format([event.componentClass]) == 'GPU!'",
            r"event.nodeName.matches('^[\\w-]{1,63}$') && matches(event.agent, 'sys' + 'log')",
            "timestamp('2026-01-02T00:00:00Z') - timestamp('2026-01-01T00:00:00Z') > duration('1h')",
            "event.nothing == 1 || true // a comment",
        ],
    );
}

#[test]
fn a_loop_over_a_large_nodes_labels_is_within_the_budget() {
    let labels: serde_json::Map<_, _> =
        (0..400).map(|n| (format!("feature.node.kubernetes.io/cpu-{n}"), json!("true"))).collect();
    all_hold(
        Scope::default().with_node(&json!({"metadata": {"labels": labels}})),
        &["node.metadata.labels.all(k, k.matches('^feature') && node.metadata.labels[k].lowerAscii() == 'true')"],
    );
}

#[test]
fn mistakes_are_named_when_compiled() {
    for (text, cause) in [
        (" ", "empty"),
        ("event.agent ==", "line 1, column"),
        ("node.spec.unschedulable", "node is not a variable here; use event"),
        ("[1].all(x, true) && x == 1", "x is not a variable"),
        ("false && event.agent.startswith('a')", "startswith is not a function"),
        ("lookup('v1') != null", "lookup is not a function"),
        ("event.agent.matches('(')", "correct the pattern"),
        ("Thing{a: 1} == 1", "messages cannot be built"),
        ("[1].all(a, [1].all(b, [1].all(c, [1].all(d, [1].all(e, true)))))", "loops nest"),
        (&"true || ".repeat(2000), "limit is 8192"),
    ] {
        let error = Expression::compile(text, &["event"]).unwrap_err();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn a_failure_or_another_type_is_an_error() {
    for (text, cause) in
        [("event.nothing", "No such key"), ("event.agent", "not true or false"), ("1 / 0 == 1", "zero")]
    {
        let error = ask(text, &mut scope()).unwrap_err();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn endless_work_is_cut_short_and_cannot_be_hidden() {
    let many = format!("[{}]", ["0"; 100].join(","));
    let long = "x".repeat(1000);
    let mut scope = scope();
    for text in [
        format!("{many}.all(a, {many}.all(b, {many}.all(c, {many}.all(d, true)))) || true"),
        format!("'{long}'.replace('x', '{long}').replace('x', '{long}') != ''"),
        format!("'{long}'.split('').join('{long}').split('').join('{long}') != ''"),
        format!("['{long}']{}.size() > 0", ".map(x, [x, x, x, x, x, x, x, x, x, x])".repeat(7)),
        format!("{many}.all(a, !event.agent.matches(string(a)))"),
    ] {
        let error = ask(&text, &mut scope).unwrap_err();
        assert!(error.contains("too much work"), "{text}: {error}");
    }
    assert_eq!(ask("event.isFatal", &mut scope), Ok(true), "the next expression has a new budget");
}

#[test]
fn the_deepest_expression_of_each_shape_fits_the_stack() {
    on_small_stack(|| {
        let mut scope = scope();
        for (before, core, after) in [
            ("(", "true", ")"),
            ("!(", "true", ")"),
            ("[", "1", "]"),
            ("{1:", "1", "}"),
            ("string(", "1", ")"),
            ("", "1", "+1"),
            ("", "event", ".a"),
            ("", "event", "[0]"),
            ("", "event.agent", ".trim()"),
            ("", "[1]", ".map(x,x)"),
            ("false?1:", "1", ""),
            ("true&&(", "true", ")"),
        ] {
            let compile =
                |n: usize| Expression::compile(&[&before.repeat(n), core, &after.repeat(n)].concat(), &["event"]);
            let depths: Vec<_> = (1..64).collect();
            let deepest = depths.partition_point(|&n| compile(n).is_ok());
            assert!((10..63).contains(&deepest), "{before}{core}{after}: {deepest}");
            let _ = compile(deepest).unwrap().holds(&mut scope);
            let error = compile(8000 / (before.len() + after.len())).unwrap_err();
            assert!(error.contains("too deeply"), "{before}{core}{after}: {error}");
        }
    });
}

fn expression() -> impl Strategy<Value = String> {
    let leaves = [
        "event",
        "event.message",
        "event.errorCode",
        "event.version",
        "null",
        "0",
        "-1",
        "9223372036854775807",
        "-9223372036854775808",
        "1u",
        "1e308",
        "'é%s'",
        "''",
        "b'\\xff'",
        "[]",
        "{}",
        "duration('2562047h')",
        "timestamp('9999-12-31T23:59:59Z')",
    ];
    let shapes = [
        "(# + @)",
        "(# - @)",
        "(# * @)",
        "(# / @)",
        "(# % @)",
        "(# < @)",
        "(# in @)",
        "-(#)",
        "(#)[@]",
        "{#: @}",
        "[#, @]",
        "int(#)",
        "uint(#)",
        "string(#)",
        "duration(#)",
        "timestamp(#)",
        "(#).substring(@)",
        "(#).charAt(@)",
        "(#).format([@])",
        "(#).getHours(@)",
        "(#).map(x, @)",
        "(#).matches(@)",
        "(#).split(@)",
        "(#).join(@)",
    ];
    prop::sample::select(leaves.to_vec()).prop_map(String::from).prop_recursive(2, 4, 2, move |inner| {
        (prop::sample::select(shapes.to_vec()), inner.clone(), inner)
            .prop_map(|(shape, a, b)| shape.replace('#', &a).replace('@', &b))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

    #[test]
    fn odd_operands_give_an_answer_or_a_short_error(text in expression()) {
        if let Err(error) = Expression::compile(&text, &["event"]).unwrap().holds(&mut scope()) {
            prop_assert!(error.chars().count() < 300);
        }
    }
}

#[test]
fn lookup_is_a_function_only_where_it_is_allowed_and_makes_an_expression_volatile() {
    let compile = |text| Expression::compile(text, &["resource", "now", "lookup"]);
    let volatile = ["resource.now == 1", "[1].all(x, now > now)", "has(lookup('', '', '', '').a)"];
    assert_eq!(volatile.map(|text| compile(text).unwrap().is_volatile()), [false, true, true]);
    assert!(compile("lookup('v1', 'Pod') == null").unwrap_err().starts_with("write lookup("));
    assert!(ask("lookup('', '', '', '') == null", &mut scope()).unwrap_err().contains("not a function"));
}

#[test]
fn nvsentinels_object_policies_compile() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/corpus/breakfix/config");
    let Ok(policies) = std::fs::read_to_string(format!("{path}/object-monitor-examples.toml")) else {
        return eprintln!("skipped: {path} is absent");
    };
    let compile = |text| Expression::compile(text, &["resource", "now", "lookup"]).map(|it| it.is_volatile());
    let compiled: Vec<_> = policies.split("'''").skip(1).step_by(2).map(compile).collect();
    assert_eq!(compiled, [Ok(false), Ok(true), Ok(false)]);
}

#[test]
fn lift_06_a_field_that_does_not_exist_is_refused_and_named() {
    use Subject::*;
    for (subject, text, problem) in [
        (RuleEvent, "event.isfatal", "event has no field isfatal; write isFatal"),
        (RuleEvent, "has(event.is_fatal) || true", "write isFatal"),
        (RuleEvent, "event['checkname'] == ''", "write checkName"),
        (RuleEvent, "event.entitiesImpacted.exists(e, e.type == 'PCI')", "use one of entityType, entityValue"),
        (RuleEvent, "event.entitiesImpacted[0].entitytype == ''", "write entityType"),
        (RuleEvent, "event.drainOverrides.forced", "event.drainOverrides has no field forced"),
        (OverrideEvent, "event.entitiesImpacted == null", "event has no field entitiesImpacted"),
        (Node, "'a' in node.metadata.label", "node.metadata has no field label"),
        (Node, "node.spec.taints.all(t, t.Key != '')", "write key"),
        (Node, "node.status.conditions.size() > 0", "none that a policy can read"),
    ] {
        let error = Expression::about(subject, text).unwrap_err();
        assert!(error.contains(problem), "{text}: {error}");
    }
    for (subject, text) in [
        (RuleEvent, "event.metadata.anything == '' && event.metadata['a/b'] == '' && event.errorCode[0] == '79'"),
        (RuleEvent, "[{'x': 1}].exists(event, event.x == 1) && event.generatedTimestamp.seconds > 0.0"),
        (Node, "node.metadata.labels.exists(k, k.startsWith('a')) && node.spec.providerID != node.metadata.name"),
    ] {
        Expression::about(subject, text).unwrap();
    }
}
