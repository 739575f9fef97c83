//! The events that bring the open faults in line with a round's findings. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use haulout_api::fleet_policy::{GpuCheck, GpuMonitor, MonitorMode};
use haulout_health::catalog::FAILED_STARTS;
use haulout_health::{Action, Entity, Fault, HealthEvent, Monitor, MonitorStatus, is_another_boot};
use jiff::Timestamp;
use tokio::time::Instant;

use crate::context::keep_what_fits;
use crate::gpu::code::{self, Code, CodeExt};
use crate::gpu::judge::{Finding, Verdict};
use crate::gpu::prober::Paused;
use crate::gpu::stock::Stock;

const AGENT: &str = "gpu-health-monitor";
/// A Fabric Manager may be restarting, so a stall must last this many times as long as another state.
const STALL_ALLOWANCE: u32 = 10;

/// NVSentinel's DCGM monitor has the same name.
pub fn is_ours(fault: &Fault) -> bool {
    Monitor::of(&fault.event) == Some(Monitor::Gpu)
}

pub fn pci_of(event: &HealthEvent) -> Option<String> {
    let pci = event.entities_impacted.iter().find(|entity| entity.entity_type == "PCI")?;
    Some(pci.entity_value.to_ascii_lowercase())
}

pub struct Reporter {
    /// At the latest look.
    pub could_see: bool,
    settings: GpuMonitor,
    confirm_after: Duration,
    /// By GPU, code and whether it is a stall. Links that come up one by one after a stall get their own time.
    bad_since: BTreeMap<(Option<String>, Code, bool), Instant>,
    /// The checks that have said once that all is well, which gives each its Node condition.
    announced: BTreeSet<GpuCheck>,
}

pub struct Round<'a> {
    pub findings: Vec<Finding>,
    pub stock: &'a Stock,
    pub faults: &'a [Fault],
    pub began: Moment<'a>,
}

#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub boot: &'a str,
    pub now: Instant,
    /// To compare with the times of faults.
    pub clock: Timestamp,
}

impl Reporter {
    pub fn new(settings: GpuMonitor, confirm_after: Duration) -> Self {
        Self { could_see: false, settings, confirm_after, bad_since: BTreeMap::new(), announced: BTreeSet::new() }
    }

    pub fn expected_gpus(&self) -> Option<u8> {
        self.settings.expected_gpus
    }

    /// A round without findings. What was bad before it has to last anew.
    pub fn blind(&mut self, reason: &str) -> MonitorStatus {
        self.bad_since.clear();
        blind(reason, GpuCheck::ALL.into_iter().filter(|check| self.settings.mode_of(*check) != MonitorMode::Off))
    }

    pub fn paused(&mut self, Paused(reason): &Paused) -> MonitorStatus {
        MonitorStatus { paused: self.could_see, ..self.blind(reason) }
    }

    /// For findings that are certain, between two whole rounds. It ends nothing.
    pub fn raise_at_once(&self, round: &Round) -> Vec<HealthEvent> {
        let reported = round.findings.iter().filter(|it| self.reports(it.code.check, it.code.name));
        reported.flat_map(|finding| raise(finding, round)).collect()
    }

    pub fn report(&mut self, mut round: Round) -> (Vec<HealthEvent>, MonitorStatus) {
        round.findings.retain(|it| self.reports(it.code.check, it.code.name));
        self.confirm(&mut round);
        let ended = round.faults.iter().filter(|fault| self.has_ended(fault, &round));
        let mut events: Vec<_> = ended.map(|fault| fault.event.recovery()).collect();
        events.extend(round.findings.iter().flat_map(|finding| raise(finding, &round)));
        keep_what_fits(&mut events, round.faults);
        events.extend(GpuCheck::ALL.into_iter().filter_map(|check| self.announce(check, &round)));

        let unknown = round.findings.iter().filter_map(|it| match &it.verdict {
            Verdict::Unknown(reason) => Some((reason, GpuCheck::named(it.code.check)?)),
            _ => None,
        });
        let status = unknown.clone().next().map(|(reason, _)| blind(reason, unknown.map(|(_, check)| check)));
        (events, status.unwrap_or(MonitorStatus::WATCHING))
    }

    fn reports(&self, check: &str, code: &str) -> bool {
        GpuCheck::named(check).is_some_and(|check| self.settings.mode_of(check) != MonitorMode::Off)
            && !self.settings.suppresses(code)
    }

    /// Leaves undecided what has not been bad at every look for long enough.
    fn confirm(&mut self, round: &mut Round) {
        let earlier = std::mem::take(&mut self.bad_since);
        for finding in &mut round.findings {
            let is_stall = match finding.verdict {
                Verdict::Bad(_) | Verdict::Odd(_) if finding.code.must_last() => false,
                Verdict::Stalled(_) => true,
                _ => continue,
            };
            let key = (finding.pci.clone(), finding.code, is_stall);
            let since = earlier.get(&key).copied().unwrap_or(round.began.now);
            self.bad_since.insert(key, since);
            let lasted = round.began.now - since;
            finding.verdict = match finding.verdict.clone() {
                Verdict::Stalled(message) if lasted >= self.confirm_after * STALL_ALLOWANCE => Verdict::Bad(message),
                Verdict::Stalled(message) if finding.code.is_fatal => Verdict::Unknown(message),
                Verdict::Stalled(_) => Verdict::Undecided,
                _ if lasted < self.confirm_after => Verdict::Undecided,
                confirmed => confirmed,
            };
        }
    }

    fn has_ended(&self, fault: &Fault, round: &Round) -> bool {
        let finding = round.findings.iter().find(|finding| is_about(fault, finding));
        let verdict = finding.map(|finding| &finding.verdict);
        let is_old = is_another_boot(&fault.boot_id, round.began.boot);
        if FAILED_STARTS.iter().any(|code| code.is_in(&fault.event)) {
            return fault.first_seen <= round.began.clock && do_all_answer(&round.findings);
        }
        if !is_ours(fault) {
            // DCGM may see more than we do. After a reboot, its monitor says so again if it is still there.
            return is_old && verdict == Some(&Verdict::Good);
        }
        let Some(check) = GpuCheck::named(&fault.event.check_name) else { return is_old };
        match verdict {
            Some(Verdict::Good) => is_old || !finding.is_some_and(|it| it.code.lasts_until_reboot()),
            // A GPU that was given to another driver, or excluded, is not missing. That fixes nothing else about it.
            None | Some(Verdict::Inapplicable) => {
                let is_reported = fault.event.error_code.iter().all(|code| self.reports(&fault.event.check_name, code));
                is_old || check == GpuCheck::Presence || !is_reported
            }
            Some(_) => false,
        }
    }

    fn announce(&mut self, check: GpuCheck, round: &Round) -> Option<HealthEvent> {
        let findings = || round.findings.iter().filter(|finding| finding.code.is_of(check));
        let is_well = findings().any(|it| it.verdict == Verdict::Good)
            && findings().all(|it| !it.code.is_fatal || matches!(it.verdict, Verdict::Good | Verdict::Inapplicable))
            && findings().all(|it| !matches!(it.verdict, Verdict::Bad(_)));
        let event = signed(HealthEvent { version: 1, check_name: check.to_string(), ..HealthEvent::default() });
        let would_clear = |fault: &Fault| fault.event.agent == AGENT && fault.event.check_name == event.check_name;
        (is_well && !round.faults.iter().any(would_clear) && self.announced.insert(check)).then(|| {
            let codes: BTreeSet<_> = findings().map(|finding| finding.code.name.to_owned()).collect();
            HealthEvent { is_healthy: true, error_code: codes.into_iter().collect(), ..event }
        })
    }
}

/// Nothing while the fault is open, so that a person's dismissal of it stands. A reboot that did not cure it is news.
fn raise(finding: &Finding, round: &Round) -> Vec<HealthEvent> {
    let (Verdict::Bad(message) | Verdict::Odd(message)) = &finding.verdict else { return Vec::new() };
    let identity = finding.pci.as_ref().and_then(|pci| round.stock.slots.get(pci)?.identity.as_ref());
    let entities = [
        identity.map(|it| Entity::new("GPU", it.index.to_string())),
        finding.pci.as_ref().map(|pci| Entity::new("PCI", pci)),
        identity.map(|it| Entity::new("GPU_UUID", &it.uuid)),
    ];
    let mut event = signed(finding.code.event(entities.into_iter().flatten().collect(), message.clone()));
    match (&finding.verdict, event.recommended_action) {
        (Verdict::Odd(_), _) => (event.is_fatal, event.recommended_action) = (false, Action::None),
        // Only a GPU with a UUID can be reset.
        (_, Action::ComponentReset) if identity.is_none() => event.recommended_action = Action::RestartVm,
        _ => {}
    }
    match round.faults.iter().find(|fault| is_ours(fault) && is_about(fault, finding)) {
        Some(open) if !is_another_boot(&open.boot_id, round.began.boot) && open.event.is_fatal >= event.is_fatal => {
            Vec::new()
        }
        // The new one may name the GPU differently, and would then not replace it.
        Some(open) if open.event.entities_impacted != event.entities_impacted => vec![open.event.recovery(), event],
        _ => vec![event],
    }
}

fn do_all_answer(findings: &[Finding]) -> bool {
    let verdicts = || findings.iter().filter(|it| it.code == code::UNLISTED).map(|it| &it.verdict);
    verdicts().any(|it| *it == Verdict::Good)
        && verdicts().all(|it| matches!(it, Verdict::Good | Verdict::Inapplicable))
}

pub fn signed(event: HealthEvent) -> HealthEvent {
    let mut event = HealthEvent { agent: AGENT.to_owned(), component_class: "GPU".to_owned(), ..event };
    Monitor::Gpu.sign(&mut event);
    event
}

fn is_about(fault: &Fault, finding: &Finding) -> bool {
    fault.event.agent == AGENT && fault.event.error_code == [finding.code.name] && pci_of(&fault.event) == finding.pci
}

fn blind(reason: &str, checks: impl Iterator<Item = GpuCheck>) -> MonitorStatus {
    MonitorStatus::blind(reason, checks.map(|check| check.to_string()))
}
