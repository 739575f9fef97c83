//! What people and nodes give the operator, at each limit and far past it, under the caps.

use haulout_api::{FleetPolicy, NodeWright};
use haulout_health::{Health, HealthEvent, Ledger};
use haulout_k8s::fleet_policy::FleetPolicyExt;
use haulout_k8s::node::{self, Reports};
use haulout_k8s::rollout::RolloutObject;
use haulout_planner::{Facts, plan};
use haulout_rules::{DrainValues, Expression, Scope, Template};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::capped::capped;
use crate::limits::limit;

/// `attempt` passes at `limit`. Just past it, and at `far`, it is refused with `words`.
#[track_caller]
fn assert_limit<T>(limit: usize, far: usize, words: &str, attempt: impl Fn(usize) -> Result<T, String>) {
    assert_eq!(attempt(limit).err(), None, "at {limit}");
    for size in [limit + 1, far] {
        let refusal = attempt(size).err().unwrap_or_else(|| panic!("{size} was taken"));
        assert!(refusal.contains(words), "at {size}: {refusal}");
    }
}

fn padded(text: &str, bytes: usize) -> String {
    text.to_owned() + &" ".repeat(bytes - text.len())
}

#[test]
fn an_expression_is_bounded_in_length_depth_and_work() {
    capped(|| {
        let holds = |text: String| Expression::compile(&text, &[])?.holds(&mut Scope::default());
        let nested = |before: &str, times: usize| format!("{}true{}", before.repeat(times), ")".repeat(times));
        assert_limit(limit("An expression"), 32 << 20, "split it up", |bytes| holds(padded("true", bytes)));
        assert_limit(limit("Nesting in an expression"), 4000, "too deeply", |depth| holds(nested("(", depth)));
        assert_limit(limit("Nested loops"), 500, "nest", |depth| holds(nested("[1].all(x,", depth)));
        assert_limit(limit("Literal patterns"), 300, "patterns", |count| {
            holds(Vec::from_iter((0..count).map(|n| format!("''.matches('a{n}')"))).join("||"))
        });

        let list = |items: usize| format!("[{}]", vec!["0"; items].join(","));
        let loops = |items| holds(nested(&format!("{}.all(x,", list(items)), 4));
        let copies = |times| holds(format!("['{:999}']{} != []", "", ".map(x,[x,x,x,x,x,x,x,x,x,x])".repeat(times)));
        assert_eq!((loops(8), copies(2)), (Ok(true), Ok(true)));
        // A million million steps, and ten gigabytes.
        for refusal in [loops(1000), copies(7)] {
            assert!(refusal.as_ref().is_err_and(|it| it.contains("too much work")), "{refusal:?}");
        }
    });
}

#[test]
fn a_template_is_bounded_in_length_depth_work_and_output() {
    capped(|| {
        let render = |text: String, message: usize| {
            let event = HealthEvent { message: "x".repeat(message), ..HealthEvent::default() };
            Template::parse(&text)?.drain(&DrainValues { event: &event, id: "", pods: &Default::default() })
        };
        assert_limit(limit("A template"), 32 << 20, "shorten it", |bytes| render(padded("a: b", bytes), 0));
        assert_limit(limit("Nesting in a template"), 4000, "nest", |depth| {
            render(format!("{}a: b{}", "{{if 1}}".repeat(depth), "{{end}}".repeat(depth)), 0)
        });
        assert_limit(limit("The output"), 2 << 20, "gives more than", |bytes| {
            render("a: {{ .HealthEvent.Message }}".to_owned(), bytes - "a".len())
        });
        for endless in [
            "{{ range 9999999999999 }}{{ end }}",
            "{{ range 9999999999999 }}{{ $.HealthEvent.Message }}{{ end }}",
            "{{ $a := .HealthEvent.Message }}{{ range 99 }}{{ $a = print $a $a }}{{ end }}",
        ] {
            let refusal = render(endless.to_owned(), 1).unwrap_err();
            assert!(refusal.contains("too much work"), "{endless}: {refusal}");
        }
    });
}

/// NodeWright's own CRDs set no limits, so the operator must. Each package depends on the next.
#[test]
fn a_rollout_is_bounded_in_packages_and_config_keys() {
    capped(|| {
        let start = |packages: usize, keys: usize| {
            let (name, config) = (|n| format!("p{n:05}x"), Value::from_iter((0..keys).map(|n| (format!("k{n}"), ""))));
            let package = |n| {
                let next = Value::from_iter((n + 1..packages).take(1).map(|next| (name(next), "1.0.0")));
                (
                    name(n),
                    json!({"version": "1.0.0", "image": "images.invalid/a", "dependsOn": next, "configMap": config}),
                )
            };
            let spec = json!({"packages": Value::from_iter((0..packages).map(package))});
            let object = RolloutObject::from(NodeWright::new("large", serde_json::from_value(spec).unwrap()));
            object.to_rollout(&Default::default()).halted.map_or(Ok(()), |reason| Err(reason.to_string()))
        };
        // The far ones are about as large as etcd takes.
        assert_limit(limit("Packages"), 15_000, "split it into two rollouts", |packages| start(packages, 1));
        assert_limit(limit("Keys of a package"), 100_000, "put more files in the image", |keys| start(1, keys));
    });
}

/// How many of a report's faults and checks count, on a node as large as its kubelet can make it, and then be planned.
fn read(health: Health) -> (usize, usize) {
    let rules = json!([{"name": "odd", "all": [{"event": "event.isFatal"}, {"node": "'a' in node.metadata.labels"}]}]);
    let spec = serde_json::from_value(json!({"faults": {"mode": "Quarantine", "rules": rules}})).unwrap();
    let policy = FleetPolicy::new("default", spec).compile().unwrap();
    let annotations = Value::from_iter((0..10_000).map(|n| (format!("example.com/{n}"), "")));
    let node = json!({"metadata": {"name": "gpu-1", "labels": {"a": ""}, "annotations": annotations}});
    let (node, surface) = node::decode(serde_json::from_value(node).unwrap());

    let agent = haulout_api::node_health::NodeHealthSpec { health: health.into(), ..Default::default() };
    let found = Reports { agent: Some(agent), ..Reports::default() }.assess(&node, &surface, Some(&policy)).unwrap();
    for fault in &found.events.faults {
        assert_eq!(found.evaluations[&fault.id], [Ok(fault.event.is_fatal)]);
        assert_eq!(fault.event.node_name, "gpu-1");
    }
    let facts = Facts { node: Some(node), health: Some(found.health), ..Facts::default() };
    let now = Timestamp::UNIX_EPOCH;
    assert!(!node::patches(&facts, &surface, Some(&found.events), &plan(&facts, now), now).is_empty());
    (found.events.faults.len(), found.events.checks.len())
}

fn forged(count: usize, message: usize) -> Health {
    let fault = |n: usize| {
        let event = json!({"nodeName": "gpu-2", "checkName": "Xid", "isFatal": n.is_multiple_of(2), "message": "x".repeat(message)});
        json!({"id": n.to_string(), "bootID": "", "firstSeen": "2026-01-01T00:00:00Z", "event": event})
    };
    let checks = Vec::from_iter((0..count).map(|n| format!("Check{n}")));
    serde_json::from_value(json!({"faults": Vec::from_iter((0..count).map(fault)), "checks": checks})).unwrap()
}

#[test]
fn a_forged_report_of_any_size_costs_no_more_than_the_limits() {
    capped(|| {
        let most = (limit("Faults read"), limit("Checks read"));
        assert_eq!([read(forged(most.0, 0)), read(forged(20_000, 0))], [most; 2]);
        assert_eq!(read(forged(100, limit("Their size, as read") / 10)), (9, 100));
    });
}

#[test]
fn the_largest_report_that_an_agent_of_ours_writes_is_read_whole() {
    capped(|| {
        let full = |agent: &str, message: usize| {
            let mut ledger = Ledger::default();
            for n in 0..2 * limit("Open fatal") {
                let (check_name, message) = (format!("{agent}{n}"), "x".repeat(message));
                let event = HealthEvent { check_name, message, is_fatal: n % 4 > 0, ..HealthEvent::default() };
                // What finds no room is refused.
                _ = ledger.record(vec![event], "", Timestamp::UNIX_EPOCH);
            }
            ledger
        };
        for message in [0, limit("A fault's `message`")] {
            let mut ledger = full("Later", message);
            ledger.adopt(full("Earlier", message).health().clone(), Timestamp::UNIX_EPOCH);
            let health = ledger.health();
            assert!(health.fatal().count() > limit("Open fatal"));
            assert_eq!(read(health.clone()), (health.faults.len(), health.checks.len()));
        }
    });
}
