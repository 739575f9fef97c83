//! Turns a cloud's notices into findings as their times come.

use std::collections::BTreeMap;
use std::time::Duration;

use haulout_api::fleet_policy::{CloudNoticeMonitor, NoticeTiming};
use haulout_health::{Entity, HealthEvent, Monitor, MonitorStatus};
use haulout_providers::{Environment, Notice, Notices};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use tokio::time::{Instant, sleep};

use crate::monitors::board::{BoardWriter, Finding, Roster};

const GKE_INSTANCE: &str = "container.googleapis.com/instance_id";
/// Between two looks at the clock and the nodes. They go on from the last answer while the cloud is silent.
const TICK: Duration = Duration::from_secs(1);
/// How long after its window we wait to hear that a maintenance has ended.
const PATIENCE: SignedDuration = SignedDuration::from_hours(24);

/// Later ones outrank earlier ones, where an instance has several notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Quiet,
    Settling,
    Due,
}

/// Never by an instance's name, which its replacement inherits.
pub fn instance(node: &Node, settings: &CloudNoticeMonitor) -> Option<String> {
    if settings.gcp.is_some() {
        return node.annotations().get(GKE_INSTANCE).cloned();
    }
    let id = node.spec.as_ref()?.provider_id.as_ref().filter(|_| settings.aws.is_some())?.strip_prefix("aws://")?;
    id.rsplit('/').next().filter(|id| id.starts_with("i-")).map(str::to_owned)
}

pub async fn run(place: BoardWriter, settings: CloudNoticeMonitor, environment: Environment) {
    let made = Notices::new(&settings, environment).map_err(|error| error.to_string());
    let (mut cloud, timing) = match made.and_then(|cloud| Ok((cloud, settings.timing()?))) {
        Ok(made) => made,
        Err(why) => return place.set_status(MonitorStatus::blind(&why, [])),
    };
    let (class, id) = match settings.gcp {
        Some(_) => ("gce_instance", format!("the annotation {GKE_INSTANCE}")),
        None => ("EC2", "a providerID like aws:///ZONE/INSTANCE".to_owned()),
    };
    let (mut notices, mut answered, mut next_poll) = (Vec::new(), MonitorStatus::WATCHING, Instant::now());
    loop {
        if next_poll <= Instant::now() {
            let now = Timestamp::now();
            match cloud.poll(now, now - timing.settle).await {
                Ok(latest) => (notices, answered) = (latest, MonitorStatus::WATCHING),
                // The end of a message may hold the time or a request's ID, and would be a write each time.
                Err(error) if answered.reason.chars().take(80).eq(error.to_string().chars().take(80)) => {}
                Err(error) => {
                    tracing::warn!(policy = place.pool, %error, "cannot read the cloud's notices");
                    answered = MonitorStatus::blind(&error.to_string(), []);
                }
            }
            next_poll = Instant::now() + timing.poll.unsigned_abs();
        }

        let seen = {
            let board = place.board.borrow();
            let members = board.members().filter(|(_, member)| member.pool.as_ref() == Some(&place.pool));
            let nodes: BTreeMap<_, _> = members.filter_map(|(name, it)| Some((it.instance.as_ref()?, name))).collect();
            let status = match nodes.is_empty() {
                true if answered == MonitorStatus::WATCHING => {
                    MonitorStatus::absent(&format!("no node of the pool has {id}"))
                }
                _ => answered.clone(),
            };
            let findings = findings(&notices, &nodes, class, timing, Timestamp::now());
            matches!(board.roster, Roster::Listed(_)).then_some((status, findings))
        };
        if let Some((status, findings)) = seen {
            place.update(|report| {
                let earlier = std::mem::replace(&mut report.findings, findings);
                report.set_status(status) || earlier != report.findings
            });
        }
        sleep(TICK).await;
    }
}

/// `nodes` gives the node of each instance in the pool.
fn findings(
    notices: &[Notice],
    nodes: &BTreeMap<&String, &String>,
    class: &str,
    timing: NoticeTiming,
    now: Timestamp,
) -> BTreeMap<String, Finding> {
    let mut notices: Vec<_> = notices.iter().map(|notice| (phase(notice, timing, now), notice)).collect();
    notices.sort_by_key(|(phase, notice)| (*phase, std::cmp::Reverse(notice.start)));
    let finding = |(phase, notice): (Phase, &Notice)| {
        let finding = match (phase, nodes.get(&notice.instance)) {
            (Phase::Quiet, _) => return None,
            (Phase::Due, Some(node)) => Finding::Faulty(vec![event(notice, node, class)]),
            // Its node may join the pool before our next look, with the fault open.
            _ => Finding::Settling,
        };
        Some((notice.instance.clone(), finding))
    };
    let mut findings = BTreeMap::new();
    findings.extend(notices.into_iter().filter_map(finding));
    findings
}

fn phase(notice: &Notice, timing: NoticeTiming, now: Timestamp) -> Phase {
    let overdue = notice.deadline.map(|deadline| now.duration_since(deadline)).filter(|late| late.is_positive());
    match (notice.ended, overdue) {
        // Cancelled, so nothing has happened to the node.
        (Some(ended), _) if ended < notice.start => Phase::Quiet,
        (Some(ended), _) if now.duration_since(ended) < timing.settle => Phase::Settling,
        (Some(_), _) => Phase::Quiet,
        // The word that it has ended may be lost, and an old notice must not drain a healthy node.
        (None, Some(late)) if late < PATIENCE => Phase::Settling,
        (None, None) if notice.start.duration_since(now) <= timing.lead => Phase::Due,
        (None, _) => Phase::Quiet,
    }
}

fn event(notice: &Notice, node: &str, class: &str) -> HealthEvent {
    let (recommended_action, custom_action) = notice.remedy.action();
    let mut event = HealthEvent {
        agent: "csp-health-monitor".to_owned(),
        component_class: class.to_owned(),
        check_name: "CSPMaintenance".to_owned(),
        is_fatal: true,
        message: format!("CSP maintenance scheduled for {}", notice.start),
        recommended_action,
        custom_recommended_action: custom_action.to_owned(),
        entities_impacted: vec![Entity::new(class, &notice.instance)],
        metadata: notice.metadata.clone(),
        node_name: node.to_owned(),
        ..HealthEvent::default()
    };
    Monitor::CloudNotices.sign(&mut event);
    event
}

#[cfg(test)]
mod tests {
    use super::Phase::{Due, Quiet, Settling};
    use super::*;

    fn minute(minute: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minute)
    }

    fn notice(start: i64, deadline: Option<i64>, ended: Option<i64>) -> Notice {
        let (deadline, ended) = (deadline.map(minute), ended.map(minute));
        Notice { instance: "i-1".into(), start: minute(start), deadline, ended, ..Notice::default() }
    }

    fn stock() -> NoticeTiming {
        CloudNoticeMonitor::default().timing().unwrap()
    }

    #[test]
    fn a_notice_is_due_from_its_lead_time_until_it_ends_and_then_settles() {
        for (deadline, ended, now, expected) in [
            (None, None, 69, Quiet),
            (None, None, 70, Due),
            (None, None, 9999, Due),
            (None, Some(80), 80, Quiet),
            (None, Some(120), 134, Settling),
            (None, Some(120), 135, Quiet),
            (Some(200), None, 200, Due),
            (Some(200), None, 201, Settling),
            (Some(200), None, 200 + 24 * 60, Quiet),
        ] {
            assert_eq!(phase(&notice(100, deadline, ended), stock(), minute(now)), expected, "{ended:?} at {now}");
        }
    }

    #[test]
    fn the_end_of_one_maintenance_does_not_hide_the_next() {
        let (instance, node) = ("i-1".to_owned(), "gpu-1".to_owned());
        let mut notices = [notice(110, None, None), notice(0, None, Some(95)), notice(120, None, None)];
        for _ in 0..3 {
            let found = findings(&notices, &[(&instance, &node)].into(), "EC2", stock(), minute(100));
            assert_eq!(found[&instance], Finding::Faulty(vec![event(&notice(110, None, None), &node, "EC2")]));
            notices.rotate_left(1);
        }
    }
}
