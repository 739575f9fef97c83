//! What ends a pattern's fault, and what must not.

use crate::patterns::*;

const RULE: &str = "RepeatedXIDErrorOnSameGPU";

fn on(gpu: u8, uuid: &str) -> HealthEvent {
    with(xid(gpu, "94"), &[("GPU_UUID", uuid)])
}

fn seen(gpu: u8, uuid: &str) -> HealthEvent {
    HealthEvent { is_healthy: true, error_code: vec![], ..on(gpu, uuid) }
}

fn quarantined(rules: &str) -> Node {
    let mut node = Node::new(rules);
    node.repeat(&on(0, "GPU-a"), 5, HOUR);
    node.quarantine();
    assert_eq!(node.fatal().len(), 1);
    node
}

#[test]
fn neither_silence_nor_a_reboot_nor_a_reset_releases_a_node_that_waits_for_a_person() {
    let mut node = quarantined("");
    node.boot_id = "second";
    node.send(&[all_clear(), seen(0, "GPU-a")]);
    node.wait(100 * HOUR);
    // The agent has restarted, and cannot reach the API server.
    node.quarantine = None;
    node.wait(100 * HOUR);
    assert_eq!(node.fatal(), [RULE]);
}

#[test]
fn a_new_gpu_ends_it_and_starts_from_nothing_but_a_new_order_of_gpus_does_not() {
    let mut node = quarantined("");
    node.send(&[seen(1, "GPU-b"), seen(2, "GPU-c")]);
    node.send(&[seen(0, "GPU-b"), seen(1, "GPU-a")]);
    node.send(&[seen(0, "GPU-a"), seen(1, "GPU-b"), seen(2, "GPU-other")]);
    assert_eq!(node.fatal(), [RULE]);

    node.send(&[seen(0, "GPU-new")]);
    assert!(node.said[1].clears(&node.said[0]));
    node.release();
    node.repeat(&on(0, "GPU-new"), 4, HOUR);
    assert_eq!(node.open(), NOTHING);
}

#[test]
fn after_an_uncordon_it_takes_a_whole_new_count_to_return_and_a_quiet_window_to_end() {
    let id = |node: &Node| node.ledger.health().fatal().map(|fault| fault.id.clone()).collect::<Vec<_>>();
    let mut node = quarantined("");
    let dismissed = id(&node);
    node.release();
    node.repeat(&on(0, "GPU-a"), 4, HOUR);
    assert_eq!(id(&node), dismissed);
    node.repeat(&on(0, "GPU-a"), 1, HOUR);
    assert!(id(&node).len() == 1 && id(&node) != dismissed);

    node.quarantine();
    node.wait(48 * HOUR);
    node.release();
    node.wait(24 * HOUR - 1);
    assert_eq!(node.fatal(), [RULE]);
    node.wait(1);
    assert_eq!(node.open(), NOTHING);
}

#[test]
fn an_uncordon_holds_for_as_long_as_the_same_errors_go_on() {
    let mut node = Node::new("{name: Mine, events: {codes: ['94']}, count: 1}");
    node.repeat(&xid(0, "94"), 1, 1);
    node.quarantine();
    node.release();
    node.repeat(&xid(0, "94"), 20, MINUTE);
    assert_eq!(node.said.len(), 1);
    node.repeat(&xid(0, "94"), 1, HOUR);
    assert_eq!(node.said.len(), 2);
}

#[test]
fn the_repair_that_it_asks_for_ends_it() {
    let mut node = quarantined(&format!("{{name: {RULE}, action: RESTART_BM}}"));
    node.send(&[seen(0, "GPU-a")]);
    assert_eq!(node.fatal(), [RULE]);
    node.boot_id = "second";
    node.repeat(&on(0, "GPU-a"), 1, HOUR);
    assert_eq!(node.open(), NOTHING);

    let mut node = quarantined(&format!("{{name: {RULE}, action: COMPONENT_RESET}}"));
    node.send(&[seen(1, "GPU-b")]);
    assert_eq!(node.fatal(), [RULE]);
    node.send(&[seen(0, "GPU-a")]);
    assert_eq!(node.open(), NOTHING);
}

#[test]
fn turning_its_rule_off_releases_the_node_but_losing_the_rule_does_not() {
    let mut node = quarantined("");
    node.analyzer = analyzer(&format!("{{name: {RULE}, enabled: false}}")).unwrap();
    node.wait(1);
    assert_eq!(node.open(), NOTHING);

    let mut node = quarantined(&format!("{{name: {RULE}, enabled: false}}, {{name: Mine, events: {{}}}}"));
    node.analyzer = analyzer("").unwrap();
    node.wait(100 * HOUR);
    assert_eq!(node.open(), ["Mine"]);
    node.release();
    assert_eq!(node.open(), NOTHING);
}
