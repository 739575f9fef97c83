//! Which events make a node's report agree with the board.

use std::collections::BTreeSet;

use haulout_health::limits::MAX_NON_FATAL_FAULTS;
use haulout_health::{Action, HealthEvent};

use crate::monitors::board::{Board, Finding, Roster, Source};

/// On one node. More would tell nothing new, and would crowd other monitors out of its report.
const MAX_FAULTS_PER_CHECK: usize = 16;

/// The faults that sources see on the nodes which their policies govern.
pub fn wanted(board: &Board) -> impl Iterator<Item = &HealthEvent> {
    board.pools.iter().flat_map(move |(pool, outlooks)| {
        let findings = outlooks.values().flat_map(|report| report.findings.values());
        let events = findings.flat_map(|it| if let Finding::Faulty(events) = it { &events[..] } else { &[] });
        events.filter(move |event| board.governs(pool, &event.node_name))
    })
}

/// What the board says of one node at one moment.
#[derive(Clone, PartialEq)]
pub struct Change {
    wanted: Vec<HealthEvent>,
    ended: Vec<HealthEvent>,
}

impl Change {
    /// `wanted` and `open` are the node's.
    pub fn of(board: &Board, node: &str, wanted: &[&HealthEvent], open: &[HealthEvent]) -> Self {
        let ended = open.iter().filter(|fault| has_ended(board, node, wanted, fault));
        Self { wanted: wanted.iter().copied().cloned().collect(), ended: ended.cloned().collect() }
    }

    /// Recoveries come first, so that one fault can take the place of another in one write, without a moment in which
    /// the node seems healthy.
    pub fn events(&self, open: &[HealthEvent]) -> Vec<HealthEvent> {
        let (ended, mut kept): (Vec<_>, Vec<_>) = open.iter().partition(|fault| self.ended.contains(fault));
        let mut events: Vec<_> = ended.into_iter().map(recovery).collect();
        for event in &self.wanted {
            let of_check = kept.iter().filter(|fault| fault.check_name == event.check_name).count();
            // A report that is full drops its oldest non-fatal fault, which we would then raise again, for ever.
            let has_room = event.is_fatal || kept.iter().filter(|fault| !fault.is_fatal).count() < MAX_NON_FATAL_FAULTS;
            if has_room && of_check < MAX_FAULTS_PER_CHECK && !kept.iter().any(|fault| is_same_fault(fault, event)) {
                kept.push(event);
                events.push(event.clone());
            }
        }
        events
    }
}

fn has_ended(board: &Board, node: &str, wanted: &[&HealthEvent], fault: &HealthEvent) -> bool {
    let Some(source) = Source::of(fault) else { return false };
    let Some(member) = board.member(node) else { return matches!(board.roster, Roster::Unneeded) };
    let Some(pool) = &member.pool else { return true };
    // A policy that the board lacks is a new one, whose sources are about to start.
    let Some(outlooks) = board.pools.get(pool) else { return false };
    let Some(report) = outlooks.get(&source) else { return true };

    let is_notice = source == Source::CloudNotices;
    if let Some(seen) = wanted.iter().find(|event| is_same_fault(event, fault)) {
        // A notice's action is a guess from its wording, and a new guess is no reason for a second repair.
        return !is_notice && verdict(seen) != verdict(fault);
    }
    let subject = fault.entities_impacted.first().and_then(|entity| report.findings.get(&entity.entity_value));
    let is_in_doubt = matches!(subject, Some(Finding::Settling | Finding::Unknown { .. }));
    report.can_see() && !is_in_doubt && (member.is_ready || !is_notice)
}

fn is_same_fault(one: &HealthEvent, other: &HealthEvent) -> bool {
    fn key(it: &HealthEvent) -> impl PartialEq {
        let codes: BTreeSet<_> = it.error_code.iter().collect();
        (&it.agent, &it.component_class, &it.check_name, it.version, &it.entities_impacted, codes)
    }
    key(one) == key(other)
}

fn verdict(it: &HealthEvent) -> impl PartialEq {
    (it.is_fatal, it.recommended_action, &it.custom_recommended_action, it.quarantine_overrides, it.drain_overrides)
}

/// As from NVSentinel, an object's recovery repeats its policy's fields.
fn recovery(fault: &HealthEvent) -> HealthEvent {
    let healthy = HealthEvent { is_healthy: true, generated_timestamp: None, ..fault.clone() };
    let message = match Source::of(fault) {
        Some(Source::Slurm) => "Slurm drain ended",
        Some(Source::CloudNotices) => "CSP maintenance ended",
        Some(Source::Bmc) => "The BMC no longer reports it",
        _ => return healthy,
    };
    HealthEvent { is_fatal: false, recommended_action: Action::None, message: message.to_owned(), ..healthy }
}

#[cfg(test)]
mod tests {
    use haulout_health::{Entity, Ledger, Monitor, MonitorStatus};
    use jiff::Timestamp;

    use super::*;
    use crate::monitors::board::{Member, SourceReport};

    fn events(board: &Board, open: &[HealthEvent]) -> Vec<HealthEvent> {
        Change::of(board, "n", &wanted(board).collect::<Vec<_>>(), open).events(open)
    }

    fn fault(monitor: Monitor, check: &str, subject: &str) -> HealthEvent {
        let mut event = HealthEvent {
            check_name: check.into(),
            node_name: "n".into(),
            is_fatal: true,
            entities_impacted: vec![Entity::new("v1/Pod", subject)],
            ..HealthEvent::default()
        };
        monitor.sign(&mut event);
        event
    }

    fn board(source: Source, status: Option<MonitorStatus>, findings: Vec<(&str, Finding)>) -> Board {
        let findings = findings.into_iter().map(|(subject, finding)| (subject.to_owned(), finding)).collect();
        let member = Member { pool: Some("pool".into()), is_ready: true, ..Member::default() };
        Board {
            roster: Roster::Listed([("n".to_owned(), member)].into()),
            pools: [("pool".to_owned(), [(source, SourceReport { status, findings })].into())].into(),
        }
    }

    /// Whether each event is a recovery.
    fn sent(board: &Board, open: &[HealthEvent]) -> Vec<bool> {
        events(board, open).iter().map(|event| event.is_healthy).collect()
    }

    #[test]
    fn only_transitions_are_sent_and_only_sight_clears() {
        let open = [fault(Monitor::Objects, "A", "x")];
        let of = |status, finding: Option<Finding>| {
            board(Source::Objects("A".into()), status, finding.map(|it| ("x", it)).into_iter().collect())
        };
        let (watching, faulty) = (|| Some(MonitorStatus::WATCHING), || Some(Finding::Faulty(open.to_vec())));
        assert_eq!(sent(&of(watching(), faulty()), &[]), [false]);
        assert!(sent(&of(watching(), faulty()), &open).is_empty());
        assert_eq!(sent(&of(watching(), None), &open), [true]);

        let unknown = Finding::Unknown { node: None, why: String::new() };
        for unsure in [of(None, None), of(Some(MonitorStatus::blind("403", [])), None), of(watching(), Some(unknown))] {
            assert!(sent(&unsure, &open).is_empty());
        }
        let milder = HealthEvent { is_fatal: false, ..open[0].clone() };
        assert_eq!(sent(&of(watching(), Some(Finding::Faulty(vec![milder]))), &open), [true, false]);
    }

    #[test]
    fn a_fault_ends_with_its_setting_but_not_before_the_nodes_are_known() {
        let open = [fault(Monitor::Objects, "A", "x"), fault(Monitor::Gpu, "B", "x"), HealthEvent::default()];
        assert_eq!(sent(&board(Source::Slurm, None, vec![]), &open), [true]);
        assert_eq!(sent(&Board { roster: Roster::Unneeded, ..Board::default() }, &open), [true]);
        assert!(sent(&Board::default(), &open).is_empty());

        let mut left = board(Source::Objects("A".into()), None, vec![("x", Finding::Faulty(open[..1].to_vec()))]);
        left.member_mut("n").unwrap().pool = None;
        assert_eq!((sent(&left, &[]), sent(&left, &open)), (vec![], vec![true]));
    }

    #[test]
    fn a_notice_clears_only_on_a_ready_node() {
        let open = [fault(Monitor::CloudNotices, "CSPMaintenance", "i-1")];
        let mut over = board(Source::CloudNotices, Some(MonitorStatus::WATCHING), vec![]);
        assert_eq!(sent(&over, &open), [true]);
        over.member_mut("n").unwrap().is_ready = false;
        assert!(sent(&over, &open).is_empty());
    }

    #[test]
    fn a_flood_comes_to_rest_in_a_real_ledger() {
        let noise = |n: usize| HealthEvent {
            is_fatal: false,
            ..fault(Monitor::Slurm, &format!("C{}", n / 40), &n.to_string())
        };
        let flood = (0..120).map(noise).chain([fault(Monitor::Slurm, "Fatal", "x")]).collect();
        let board = board(Source::Slurm, Some(MonitorStatus::WATCHING), vec![("all", Finding::Faulty(flood))]);
        let mut ledger = Ledger::default();
        ledger.record(events(&board, &[]), "", Timestamp::UNIX_EPOCH).unwrap();
        let open: Vec<_> = ledger.health().faults.iter().map(|fault| fault.event.clone()).collect();
        assert_eq!((open.len(), ledger.health().fatal().count()), (MAX_NON_FATAL_FAULTS + 1, 1));
        assert!(sent(&board, &open).is_empty());
    }
}
