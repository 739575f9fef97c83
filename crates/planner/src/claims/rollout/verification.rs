//! Finding drift: a rollout's checks run again on a node that it is complete on, one package after another.
//!
//! They change nothing, so the node stays in service and they end as soon as other work wants it. The rollout itself stays
//! complete, unless a package is to be applied again.

use std::convert::Infallible;

use jiff::{SignedDuration, Timestamp};

use super::lifecycle::Next;
use super::target::Target;
use crate::claims::{Claim, Kind, Precedence};
use crate::needs::{Builder, Job, Needs};
use crate::view::{Progress, View};
use crate::{
    ClaimId, Finding, FindingKind, Package, Person, Queued, Reason, Rollout, Status, Task, Verification, Working,
    after, digest,
};

/// How many packages a reason names.
const NAMED_FINDINGS: usize = 3;

pub(crate) struct Verifications;

struct Checks<'a>(Target<'a>, Verification);

fn claim_of(rollout: &Rollout) -> ClaimId {
    ClaimId::Verification(rollout.name().to_owned())
}

fn verifiable<'a>(target: &Target<'a>) -> Vec<&'a Package> {
    target.rollout.packages.iter().filter(|package| target.host.has(package) && !package.has_own_agent).collect()
}

/// Takes in results, requests and the schedule, and restarts the packages that are to be applied again.
pub(super) fn observe(view: &mut View, target: &mut Target) {
    let (rollout, asked) = (target.rollout, &view.node.state);
    let mut verification = view.state.record.verifications.remove(rollout.name()).map(|it| *it).unwrap_or_default();
    absorb(view, rollout, &mut verification);
    let is_due = is_due(view, target, &mut verification.next);

    let (Verification { pending, findings, .. }, packages) = (&mut verification, verifiable(target));
    if is_due || asked.to_verify.contains(rollout.name()) && target.is_done() {
        pending.extend(packages.iter().map(|package| package.name.clone()));
    }
    pending.retain(|name| target.is_done() && packages.iter().any(|package| package.name == *name));
    findings.retain(|name, finding| {
        let package = packages.iter().find(|package| package.name == *name && package.version == finding.version);
        package.is_some_and(|it| finding.kind != FindingKind::Reapplying || target.host.next(it) != Next::Done)
    });
    if pending.is_empty() && rollout.reapplies || asked.to_reapply.contains(rollout.name()) {
        for package in packages {
            if let Some(finding) = findings.get_mut(&package.name).filter(|it| it.kind == FindingKind::Drifted) {
                finding.kind = FindingKind::Reapplying;
                target.host.restart(package);
            }
        }
    }
    if verification != Verification::default() {
        view.state.record.verifications.insert(rollout.name().to_owned(), verification.into());
    }
}

/// Says whether the schedule's time has come, and moves it on. Each node's first time is somewhere in the period, so
/// that a fleet's checks are spread over it.
fn is_due(view: &View, target: &Target, next: &mut Option<Timestamp>) -> bool {
    let Some(every) = target.rollout.verify_every.filter(|_| target.is_done()) else {
        *next = None;
        return false;
    };
    let latest = after(view.now, every);
    let first = || {
        let share = digest([&view.node.uid]).bytes().fold(0, |sum: i64, byte| (sum * 31 + i64::from(byte)) % 1000);
        after(view.now, SignedDuration::from_secs(every.as_secs().saturating_mul(share) / 1000 + 1))
    };
    let due = next.filter(|next| *next <= latest).unwrap_or_else(first);
    let is_due = view.now >= due;
    view.reached(*next.insert(if is_due { latest } else { due }));
    is_due
}

fn absorb(view: &mut View, rollout: &Rollout, verification: &mut Verification) {
    let runs = view.runs_of(&claim_of(rollout)).map(|(name, run)| (name.clone(), run.clone())).collect::<Vec<_>>();
    for (name, run) in runs {
        let Task::Verify { package, .. } = &run.task else { continue };
        let (trouble, has_started) = (view.trouble(&name), view.pod(&name).is_some_and(|pod| !pod.is_pending()));
        let finding = match view.progress(&name, &run) {
            Progress::Succeeded => None,
            // Only the container of the checks has a stage.
            Progress::Failed { stage: Some(_), cause } if view.node.ready => Some((FindingKind::Drifted, cause)),
            Progress::Failed { cause, .. } => Some((FindingKind::Unverified, cause)),
            Progress::TimedOut if has_started => {
                Some((FindingKind::Unverified, "its checks ran out of time".to_owned()))
            }
            Progress::TimedOut => Some((FindingKind::Unverified, format!("pod {name} did not start in time"))),
            _ if let Some(trouble) = trouble => Some((FindingKind::Unverified, trouble.to_string())),
            Progress::Uncreated | Progress::UnderWay | Progress::Lost => continue,
        };
        if !verification.pending.remove(&package.name) {
            continue;
        }
        let earlier = verification.findings.remove(&package.name);
        let finding = finding.map(|(kind, cause)| match earlier {
            // A run that proves nothing does not wipe out a drift.
            Some(earlier @ Finding { kind: FindingKind::Drifted, .. }) if kind == FindingKind::Unverified => earlier,
            _ => Finding { version: package.version.clone(), kind, cause },
        });
        verification.findings.extend(finding.map(|finding| (package.name.clone(), finding)));
    }
}

impl Kind for Verifications {
    /// It has no node to be taken back from.
    fn cancel(&self, _: &mut View) {}

    fn claims<'a>(&self, view: &View<'a>) -> Vec<Box<dyn Claim + 'a>> {
        if view.record().verifications.is_empty() {
            return Vec::new();
        }
        let claims = view.rollouts.iter().filter_map(|rollout| {
            let verification = view.record().verifications.get(rollout.name())?;
            let is_live = !(verification.pending.is_empty() && verification.findings.is_empty());
            is_live.then(|| Box::new(Checks(Target::new(view, rollout), Verification::clone(verification))) as _)
        });
        claims.collect()
    }
}

impl Checks<'_> {
    fn run(&self, b: &mut Builder, package: &Package, precedence: &Precedence) -> Result<Infallible, Reason> {
        let (view, Self(target, _)) = (b.view, self);
        target.hindrance(view).map_or_else(|| precedence.may_work(), Err)?;
        let wants_node = |(claim, reason): &(&ClaimId, &Reason)| {
            view.record().holds.contains_key(claim) && reason.status() != Status::Complete
                || **reason == Queued::Behind(b.claim.clone()).into()
        };
        let other = view.reasons.iter().filter(|(claim, _)| **claim != ClaimId::IdleTest).find(wants_node);
        other.map_or(Ok(()), |(other, _)| Err(Queued::Behind(other.clone())))?;

        let task = Task::Verify { package: package.id(), post_interrupt: target.host.has_had_interrupt(package) };
        match b.find_run(|run| run.task == task && !view.is_overdue(run)) {
            Some((pod, _)) if view.pod(&pod).is_some_and(|it| it.is_live()) => b.keep_run(&pod),
            Some((pod, run)) if !view.has_pod(&pod) => b.await_turn().map(|()| b.create_pod(&pod, &run))?,
            _ => {
                b.await_turn()?;
                b.activity().map_or(Ok(()), Err)?;
                let stem = format!("{}-{}-verify", target.rollout.name(), package.name);
                let timeout = package.stage_timeout.unwrap_or(view.settings().stage_timeout);
                b.start(Job { stem, task, outage: false, reboots: false, attempt: 0, timeout })?;
            }
        }
        Err(Working::Verifying(package.name.clone()).into())
    }

    fn findings(&self, is_such: fn(FindingKind) -> bool) -> Vec<String> {
        let such = self.1.findings.iter().filter(|(_, finding)| is_such(finding.kind)).take(NAMED_FINDINGS);
        such.map(|(name, Finding { version, cause, .. })| format!("{name} {version}: {cause}")).collect()
    }
}

impl Claim for Checks<'_> {
    fn id(&self) -> ClaimId {
        claim_of(self.0.rollout)
    }

    fn needs(self: Box<Self>, view: &View, precedence: Precedence) -> (Reason, Needs) {
        let mut b = Builder::new(view, self.id());
        let next = self.0.rollout.packages.iter().find(|package| self.1.pending.contains(&package.name));
        let wait = next.and_then(|package| self.run(&mut b, package, &precedence).err());
        let drifted = self.findings(|kind| kind != FindingKind::Unverified);
        let reason = match wait {
            _ if !drifted.is_empty() => Person::Drifted(drifted).into(),
            Some(wait) => wait,
            None => Person::Unverified(self.findings(|_| true)).into(),
        };
        (reason, b.needs)
    }
}
