//! A rollout's status says what its nodes have, and stays small however many they are.

use haulout_api::rollout::RolloutStatus;
use haulout_k8s::rollout::{RolloutObject, Surroundings};
use haulout_planner::{Entries, Entry, Node, NodeProgress, Person, Reason, Stage, State, Summary};
use jiff::Timestamp;
use serde_json::json;

const LIMIT: usize = 256 * 1024;

/// All but the last node are complete, with three packages each.
fn status(nodes: usize) -> RolloutStatus {
    status_with(nodes, |_| {})
}

fn status_with(nodes: usize, edit: fn(&mut Entry)) -> RolloutStatus {
    let package = json!({"version": "1.2.3", "image": "example.com/packages/tuning", "containerSHA": format!("sha256:{:064}", 0)});
    let spec = json!({"packages": {"audit": package, "limits": package, "sysctl": package}});
    let mut object = RolloutObject { spec: serde_json::from_value(spec).unwrap(), ..RolloutObject::default() };
    object.metadata.name = Some("tuning".to_owned());
    let rollout = object.to_rollout(&Surroundings::default());

    let node = |index| {
        let (name, boot_id) = (format!("ip-10-0-{index}.region-1.compute.internal"), format!("{index:036}"));
        let mut node = Node { name, boot_id, ..Node::default() };
        let entries = rollout.packages.iter().map(|package| {
            let (image, container_sha) = (package.image.clone(), package.container_sha.clone());
            (
                package.id(),
                Entry { image, container_sha, stage: Stage::PostInterrupt, state: State::Complete, ..Entry::default() },
            )
        });
        let mut entries: Entries = entries.collect();
        entries.values_mut().take(1).for_each(edit);
        node.state.entries.insert(rollout.key.clone(), entries);
        node
    };
    let nodes: Vec<Node> = (0..nodes).map(node).collect();
    let failed = Reason::Person(Person::Failed { pod: "pod".to_owned(), cause: "it broke".to_owned() });
    let mut nodes: Vec<_> = nodes.iter().map(|node| NodeProgress { node, reason: &Reason::COMPLETE }).collect();
    nodes.last_mut().unwrap().reason = &failed;
    let summary = Summary { rollout: &rollout, nodes, parked: 0, admitted: 0, compartments: Vec::new() };
    object.status_for(&summary, &Surroundings::default(), Timestamp::UNIX_EPOCH)
}

fn is_truncated(status: &RolloutStatus) -> bool {
    status.conditions.iter().any(|condition| condition.type_ == "StatusTruncated")
}

#[test]
fn a_small_rollout_lists_every_node() {
    let status = status(100);
    assert_eq!((status.node_state.len(), status.node_status.len(), is_truncated(&status)), (100, 100, false));
}

#[test]
fn a_large_rollout_gives_counts_and_its_worst_nodes() {
    let status = status(5000);
    assert!(is_truncated(&status));
    assert_eq!((&*status.status, &*status.complete_nodes), ("erroring", "4999/5000"));
    assert_eq!(Vec::from_iter(status.node_status.values()), ["erroring"]);
    assert!(status.node_reasons.values().all(|reason| reason.contains("it broke")));
}

#[test]
fn the_status_is_within_its_limit_at_every_size() {
    for nodes in (200..400).step_by(10).chain([1000, 5000]) {
        assert!(json!(status(nodes)).to_string().len() <= LIMIT, "{nodes} nodes");
    }
}

#[test]
fn show_15_nodes_that_finished_with_another_image_are_counted() {
    let message = |edit| {
        let conditions = status_with(3, edit).conditions;
        conditions.into_iter().find(|condition| condition.type_ == "ImageOutdated").map(|condition| condition.message)
    };
    let edits: [fn(&mut Entry); 3] =
        [|it| it.image += "-old", |it| it.container_sha = Some("sha256:1".to_owned()), |it| it.container_sha = None];
    for edit in edits {
        let message = message(edit).unwrap();
        assert!(message.starts_with("2 of the nodes finished audit 1.2.3 with another image (ip-"), "{message}");
        assert!(message.ends_with("raise the version"), "{message}");
    }
    let same: [fn(&mut Entry); 3] =
        [|_| {}, |it| it.image += ":1.2.3", |it| (it.image, it.container_sha) = Default::default()];
    assert_eq!(same.map(message), [None, None, None]);
}
