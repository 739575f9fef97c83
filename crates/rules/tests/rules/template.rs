use std::collections::BTreeMap;

use haulout_health::{Action, HealthEvent};
use haulout_rules::{DrainValues, RepairValues, Template};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::{event, on_small_stack};

fn render(text: &str, event: &HealthEvent) -> Result<Value, String> {
    Template::parse(text)?.repair(&RepairValues {
        event,
        id: "1234567e89",
        scope_value: "GPU-0f3c",
        api_group: "ops.example.com",
        version: "v1",
        kind: "Ticket",
        namespace: "ops",
        trace_id: "00ab",
        span_id: "",
    })
}

#[test]
fn every_variable_has_its_value_and_type() {
    for (action, expected) in [
        ("{{ .ApiGroup }}/{{ .Version }} {{ .Kind }} {{ .Namespace }}", json!("ops.example.com/v1 Ticket ops")),
        ("m-{{ .NodeName }}-{{ .HealthEventID }}", json!("m-gpu-1-1234567e89")),
        ("[{{ .HealthEvent.Id }}, {{ .TraceID }}, {{ .SpanID }}]", json!(["1234567e89", "00ab", ""])),
        ("{{ .ImpactedEntityScopeValue }}", json!("GPU-0f3c")),
        ("[{{ .RecommendedAction }}, {{ .RecommendedActionName }}]", json!(["RESTART_VM", "RESTART_VM"])),
        ("{{ eq .HealthEvent.RecommendedAction.String \"RESTART_VM\" }}", json!(true)),
        ("{{ if eq .RecommendedAction 25 }}a{{ else if eq .RecommendedAction 2 15 }}b{{ else }}c{{ end }}", json!("b")),
        ("{{ printf \"%d %s %03d%%\" .RecommendedAction .RecommendedAction 7 }}", json!("15 RESTART_VM 007%")),
        ("[{{ .HealthEvent.Version }}, {{ .HealthEvent.IsFatal }}, {{ \"12\" }}]", json!([1, true, 12])),
        ("{{ .HealthEvent.GeneratedTimestamp.Seconds }}", json!(1787227200)),
        (
            "{{ .HealthEvent.ProcessingStrategy }} {{ .HealthEvent.GetAgent }}",
            json!("UNSPECIFIED syslog-health-monitor"),
        ),
        (
            "{{ with .HealthEvent.QuarantineOverrides }}a{{ else }}{{ .HealthEvent.DrainOverrides.Force }}{{ end }}",
            json!(true),
        ),
        (
            "{{ .HealthEvent.Metadata.rack }}-{{ index .HealthEvent.Metadata \"row\" | or \"\" \"none\" }}",
            json!("r7-none"),
        ),
        ("{{ (index .HealthEvent.EntitiesImpacted 0).EntityValue }}", json!("0000:3b:00")),
        ("[{{ range $i, $c := .HealthEvent.ErrorCode }}{{ if $i }},{{ end }}{{ $c }}{{ end }}]", json!(["79", "45"])),
        ("'{{ .HealthEvent.ErrorCode }}'", json!("[79 45]")),
        ("{{ $n := 0 }}{{ range 9 }}{{ if gt . 3 }}{{ break }}{{ end }}{{ $n = . }}{{ end }}{{ $n }}", json!(3)),
        ("{{ define \"d\" }}<{{ . }}>{{ end }}{{ template \"d\" slice .HealthEventID 0 4 }}", json!("<1234>")),
        ("{{ and false (index .HealthEvent.ErrorCode 9) }}", json!(false)),
        ("{{ printf \"%[2]s-%.3[1]s\" .NodeName .Kind }} {{ print 1 2 \"a\" }}", json!("Ticket-gpu 1 2a")),
        ("{{ urlquery .HealthEvent.Message }} {{- /* note */ -}}", json!("GPU+has+fallen+off+the+bus")),
    ] {
        assert_eq!(render(&format!("---\nv: {action}"), &event()), Ok(json!({"v": expected})), "{action}");
    }
}

#[test]
fn a_custom_action_has_its_own_name() {
    let event = HealthEvent { recommended_action: Action::Custom, custom_recommended_action: "swap".into(), ..event() };
    let resource = render("v: {{ .RecommendedAction }} {{ .RecommendedActionName }}", &event);
    assert_eq!(resource, Ok(json!({"v": "CUSTOM swap"})));
}

#[test]
fn a_drain_lists_its_pods() {
    let text = "id: {{ .EventID }}\nnode: {{ .HealthEvent.NodeName }}\npods:\n{{- range $ns, $pods := .PodsToDrain }}\n  \
                {{ $ns }}:\n  {{- range $pods }}\n  - {{ . }}\n  {{- end }}\n{{- end }}\n";
    let pods = BTreeMap::from([("no".into(), vec!["1".into(), "b".into()]), ("ml".into(), vec!["null".into()])]);
    let resource = Template::parse(text).unwrap().drain(&DrainValues { event: &event(), id: "007", pods: &pods });
    assert_eq!(resource, Ok(json!({"id": "007", "node": "gpu-1", "pods": {"no": ["1", "b"], "ml": ["null"]}})));
}

#[test]
fn quoting_outside_double_quotes_keeps_its_escapes() {
    let event = HealthEvent { message: "a \"b\"\n".into(), ..event() };
    let resource = render("body: |\n  {\"text\": {{ printf \"%q\" .HealthEvent.Message }}}\n", &event).unwrap();
    let body: Value = serde_json::from_str(resource["body"].as_str().unwrap()).unwrap();
    assert_eq!(body, json!({"text": event.message}));
}

#[test]
fn data_cannot_replace_a_key() {
    let event = HealthEvent { message: "kind".into(), ..event() };
    let error = render("kind: A\n{{ .HealthEvent.Message }}: B\n", &event).unwrap_err();
    assert!(error.contains("\"kind\" twice"), "{error}");
}

#[test]
fn mistakes_are_named_when_parsed() {
    for (text, cause) in [
        ("", "empty"),
        ("a: {{ .NodeName", "correct the template"),
        ("a: 1\nb: {{ if false }}{{ .NodeName | quote }}{{ end }}", "line 2: quote is not a function"),
        ("a: 1\n{{ end }}\nb: 2", "stray"),
        ("a: 1\n{{ else }}\nb: 2", "stray"),
        ("a: {{ if true }}1", "missing"),
        ("a: {{ template \"x\" }}", "no template is named"),
        (&"a".repeat(70_000), "limit is 65536"),
    ] {
        let error = Template::parse(text).unwrap_err();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn mistakes_are_named_when_rendered() {
    for (text, cause) in [
        ("a: 1\nb: {{ .Nodename }}", "line 2: there is no field .Nodename"),
        ("a: {{ eq .RecommendedAction \"RESTART_VM\" }}", "cannot be compared"),
        ("a: {{ .HealthEvent.QuarantineOverrides.Force }}", "not set"),
        ("a: {{ index .HealthEvent.ErrorCode 2 }}", "no such item"),
        ("a: {{ slice .NodeName 3 1 }}", "no such range"),
        ("a: {{ printf \"%s\" }}", "printf cannot fill"),
        ("a: [", "does not give YAML"),
        ("a: 1\na: 2", "does not give YAML"),
        ("a: 1\n---\nb: 2", "exactly one"),
        ("- a", "exactly one"),
        ("{{ .HealthEvent.Message }}", "exactly one"),
        ("{{ if false }}a: 1{{ end }}", "exactly one"),
    ] {
        let error = render(text, &event()).unwrap_err();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn size_nesting_recursion_and_work_are_bounded() {
    on_small_stack(|| {
        let aliases: String =
            (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
        for (text, cause) in [
            ("{{ range 9999999999 }}{{ end }}".to_owned(), "too much work"),
            ("{{ $a := .NodeName }}{{ range 99 }}{{ $a = print $a $a }}{{ end }}".to_owned(), "too much work"),
            ("{{ range 9999 }}{{ $a := printf \"%60000s\" 1 }}{{ end }}".to_owned(), "too much work"),
            ("a: {{ range 20 }}{{ printf \"%60000s\" $.NodeName }}{{ end }}".to_owned(), "gives more than"),
            ("a: {{ range 20 }}{{ printf \"%60000s\" \"x\" }}{{ end }}".to_owned(), "gives more than"),
            (
                "{{ define \"a\" }}{{ range 1 }}{{ template \"a\" }}{{ end }}{{ end }}{{ template \"a\" }}".to_owned(),
                "nests",
            ),
            (format!("{{{{ if 0 }}}}{}{{{{ end }}}}", "{{else if 0}}".repeat(4900)), "nest"),
            (format!("{{{{ {}1{} }}}}", "(".repeat(9000), ")".repeat(9000)), "nest"),
            (format!("a: {}{}", "[".repeat(200), "]".repeat(200)), "does not give YAML"),
            (format!("a0: &a0 x\n{aliases}"), "does not give YAML"),
        ] {
            let error = render(&text, &event()).unwrap_err();
            assert!(error.contains(cause), "{text:.80}: {error}");
        }
        let deep =
            format!("a: {}{{{{ {}1{} }}}}{}", "[".repeat(30), "(not ".repeat(46), ")".repeat(46), "]".repeat(30));
        assert!(render(&deep, &event()).unwrap()["a"].is_array());
    });
}

const EVERY_PLACE: &str = r#"{{ $m := .HealthEvent.Message -}}
bare: {{ $m }}
double: "{{ $m }}"
single: '{{ $m }}'
literal: |-
  {{ $m }}
folded: >-
  {{ $m }}
longer: a{{ $m }}{{ $m }}1
flow: [{{ $m }}, {k: {{ $m }}}]
keyed:
  {{ $m }}: 1
{{ printf "printf: <%s|%v>" $m $m }}
quoted: {{ printf "%q" $m }}
nested: {{ print "x" $m | printf "%q" }}
js: "{{ js $m }}"
sliced: {{ slice $m 0 }}
length: {{ len $m }}
same: {{ eq $m .HealthEvent.Agent }}
other: {{ eq $m (print $m "x") }}
{{ if false }}{{ else }}# {{ $m }} {{ printf $m }} {{ if $m }}{{ printf "%c" (index $m 0) }}{{ end }}{{ end }}
"#;

fn awkward_text() -> impl Strategy<Value = String> {
    let parts = [
        "\"",
        "'",
        "\n",
        "\r\n",
        "\\",
        "\\n",
        "{{",
        "}}",
        ": ",
        " #",
        "\n---\n",
        "\n...\n",
        "&a ",
        "*a",
        "!!int ",
        "<<",
        "\nevil: 1\n",
        "- ",
        "[",
        "]",
        ",",
        "|",
        "%s",
        "%",
        "\0",
        "\t",
        " ",
        "\u{85}",
        "\u{2028}",
        "\u{feff}",
        "null",
        "~",
        "true",
        "no",
        "1234567e89",
        "0x1F",
        "007",
        ".inf",
        "Qdata0x1Z",
        "\\x5A",
    ];
    let part = prop_oneof![4 => prop::sample::select(parts.to_vec()).prop_map(String::from), 1 => any::<String>()];
    prop::collection::vec(part, 0..5).prop_map(|parts| parts.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

    #[test]
    fn monitor_text_arrives_exactly_wherever_it_is_put(m in awkward_text()) {
        let event = HealthEvent { message: m.clone(), agent: m.clone(), ..event() };
        let expected = json!({
            "bare": m, "double": m, "single": m, "literal": m, "folded": m, "longer": format!("a{m}{m}1"),
            "flow": [m, {"k": m}], "keyed": {&m: 1}, "printf": format!("<{m}|{m}>"), "quoted": m,
            "nested": format!("x{m}"), "js": m, "sliced": m, "length": m.len(), "same": true, "other": false,
        });
        prop_assert_eq!(render(EVERY_PLACE, &event), Ok(expected));
    }
}
