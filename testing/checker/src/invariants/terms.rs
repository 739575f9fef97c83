//! What people have set, and monitors have said, about a node. It is read as the manual words it.

use haulout_planner::{ClaimId, DrainMode, DrainOverride, Facts, HoldSpec, Monitor, UserRequestSpec, Visibility};
use jiff::Timestamp;

/// What the settings, or a person, allow a drain to end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Consent {
    #[default]
    Replicas,
    Jobs,
    ProtectedPods,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    /// The most nodes that may be out at once in its pool.
    pub budget: Option<usize>,
    pub is_faulty: bool,
    /// The status of its hardware repair says that it has been parked.
    pub is_parked: bool,
    /// That is so, and nobody has said that the repair is done.
    pub awaits_hardware: bool,
    pub consent: Consent,
    /// A fault for which it was quarantined is open.
    pub is_still_faulty: bool,
    pub visibilities: [Visibility; Monitor::ALL.len()],
}

impl Terms {
    pub fn of(facts: &Facts, budget: Option<usize>, now: Timestamp) -> Self {
        let Some(node) = &facts.node else { return Self { budget, ..Self::default() } };
        let (record, policy) = (&node.state.record, facts.config.policy_for(&node.labels));
        let faults = || facts.faults().into_iter().flat_map(|faults| faults.values());
        let mut modes =
            policy.into_iter().flat_map(|it| it.drain.rules.iter().map(|rule| rule.mode).chain([it.drain.mode]));
        let removes = modes.any(|mode| matches!(mode, DrainMode::Immediate | DrainMode::DeleteAfter(_)));

        let of_claim = |claim: &ClaimId| match (claim, facts.user_requests.get(claim).map(|request| &request.spec)) {
            (ClaimId::Incident(_), _) if removes || faults().any(|it| it.drain == DrainOverride::Immediate) => {
                Consent::ProtectedPods
            }
            (ClaimId::Rollout(_) | ClaimId::Maintenance(_) | ClaimId::DriverUpgrade, _) => {
                let own = claim.rollout().and_then(|name| facts.config.rollouts.get(name)?.drain.job_deadline);
                let mut deadlines = own.into_iter().chain(policy.and_then(|it| it.jobs.deadline)).peekable();
                let waited = record.cordon.map(|cordon| now.duration_since(cordon.since));
                let have_passed = deadlines.peek().is_some() && deadlines.all(|deadline| Some(deadline) <= waited);
                if have_passed { Consent::Jobs } else { Consent::Replicas }
            }
            (_, Some(UserRequestSpec::Hold(HoldSpec { drain: DrainOverride::Immediate, .. }))) => Consent::Jobs,
            (_, Some(UserRequestSpec::Hold(HoldSpec { drain: DrainOverride::Skip, .. }))) => Consent::Replicas,
            _ if removes => Consent::Jobs,
            _ => Consent::Replicas,
        };
        let rollouts = facts.config.rollouts.values().filter(|it| it.selector.matches(&node.labels));
        let claims = rollouts.map(|it| it.claim()).chain(facts.requests.keys().map(|it| it.claim()));
        let claims = claims.chain(facts.user_requests.keys().cloned());
        let claims = claims.chain(node.driver_upgrade_state().map(|_| ClaimId::DriverUpgrade));
        let is_faulty = faults().any(|fault| fault.quarantine.is_some()) || record.incident.is_some();
        let claims = claims.chain(is_faulty.then(|| ClaimId::Incident(String::new())));
        let consent = claims.map(|claim| of_claim(&claim)).max().unwrap_or_default();
        let held = record.incident.as_ref().filter(|incident| record.keeps_out(&incident.claim()));
        let is_still_faulty =
            held.is_some_and(|incident| faults().any(|fault| incident.faults.contains_key(&fault.id)));
        let visibilities = facts.health.as_ref().map(|health| health.visibilities).unwrap_or_default();
        let requests =
            facts.user_requests.iter().filter(|(id, it)| !it.is_finished() && !record.cancelled.contains_key(id));
        let parked = requests.filter_map(|(_, request)| match &request.spec {
            UserRequestSpec::HardwareRepair(repair) => repair.parked.map(|_| !repair.is_done),
            _ => None,
        });
        let (is_parked, awaits_hardware) =
            parked.max().map_or((false, false), |awaits| (true, awaits && !node.state.released_by_hand()));
        Self { budget, is_parked, awaits_hardware, is_faulty, consent, is_still_faulty, visibilities }
    }
}
