//! Sends the hub what [`decide`] asks for.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::ingest::{Error, Outbox, Reports, Signed};
use crate::monitors::board::Board;
use crate::monitors::decide::{self, Change};
use crate::monitors::follow::sleep_until_some;

const NODES_AT_ONCE: usize = 8;
/// A pass looks at every finding, so changes are gathered for this long.
const GATHER: Duration = Duration::from_millis(100);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_mins(2);

/// Whether it failed or only had no effect, the same change waits longer each time. Another goes at once.
struct Attempt {
    change: Change,
    wait: Duration,
    again: Instant,
}

pub async fn run(reports: &Reports, outbox: &Outbox, mut board: watch::Receiver<Board>) {
    let (mut signed, mut attempts) = (reports.signed.subscribe(), BTreeMap::<String, Attempt>::new());
    loop {
        let changes = suspected(&board.borrow_and_update(), &signed.borrow_and_update());
        attempts.retain(|node, attempt| changes.get(node) == Some(&attempt.change));
        let (now, mut due) = (Instant::now(), Vec::new());
        for (node, change) in changes {
            let attempt = attempts.entry(node.clone()).or_insert(Attempt { change, wait: FIRST_RETRY, again: now });
            if attempt.again <= now {
                (attempt.again, attempt.wait) = (now + attempt.wait, LAST_RETRY.min(attempt.wait * 2));
                due.push((node, attempt.change.clone()));
            }
        }
        let post = |(node, change): (String, Change)| async move {
            if let Err(error) = post(reports, outbox, &node, &change).await {
                tracing::warn!(node, %error, "cannot report what the cluster monitors see, and will try again");
            }
        };
        stream::iter(due).for_each_concurrent(NODES_AT_ONCE, post).await;

        tokio::select! {
            changed = board.changed() => if changed.is_err() { return },
            changed = signed.changed() => if changed.is_err() { return },
            () = sleep_until_some(attempts.values().map(|attempt| attempt.again).min()) => {}
        }
        sleep(GATHER).await;
    }
}

/// What each node seems to need, going by the hub's watch. A settled cluster thus costs no request.
fn suspected(board: &Board, signed: &Signed) -> BTreeMap<String, Change> {
    if !signed.is_complete {
        return BTreeMap::new();
    }
    let mut nodes: BTreeMap<_, _> = signed.nodes.keys().map(|node| (node, Vec::new())).collect();
    decide::wanted(board).for_each(|event| nodes.entry(&event.node_name).or_default().push(event));
    let changes = nodes.into_iter().filter_map(|(node, wanted)| {
        let report = signed.nodes.get(node).filter(|(uid, _)| board.member(node).is_none_or(|it| it.uid == *uid));
        let open = report.map_or(&[][..], |(_, faults)| faults);
        let change = Change::of(board, node, &wanted, open);
        (!change.events(open).is_empty()).then(|| (node.clone(), change))
    });
    changes.collect()
}

/// Goes by a consistent read, since the watch may lag behind our own last write.
async fn post(reports: &Reports, outbox: &Outbox, node: &str, change: &Change) -> Result<(), Error> {
    let mut events = change.events(&reports.faults(node).await?);
    // One time for all, so that the ledger keeps their order.
    let now = Timestamp::now();
    events.iter_mut().for_each(|event| event.generated_timestamp = Some(now));
    reports.publish(events.clone()).await?;
    outbox.post(events);
    Ok(())
}
