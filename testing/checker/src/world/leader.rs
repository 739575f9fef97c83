//! The controller's calls on their way to the API server, and what may become of them.

use std::hash::{Hash, Hasher};

use haulout_checker::invariants::Leeway;
use haulout_controller::memory::{Call, Cluster, Output, Watch};
use haulout_controller::{ApiRequest, Error, ErrorKind, Key, Kind};

use super::{Outcome, World, index_of, name_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    Refused,
    /// It takes effect, and its sender is told that it failed.
    ReplyLost,
    /// Its sender gives up, and it takes effect at any time afterwards.
    Delayed,
    /// Its sender loses the Lease, and it takes effect at any time afterwards.
    Deposed,
}

/// The latest call of one decision.
#[derive(Clone)]
pub struct InFlight {
    pub node: usize,
    pub call: Call,
    pub leeway: Leeway,
    /// Its sender has given up or been deposed.
    pub is_late: bool,
    /// The Node is still at the version that the plan was made from. No hash has the versions, so it needs this.
    is_current: bool,
    has_had_reply: bool,
}

impl Hash for InFlight {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // The controller has any other call.
        (self.node, &self.leeway, self.is_current, self.is_late.then_some(&self.call)).hash(state);
    }
}

impl InFlight {
    fn is_read(&self) -> bool {
        matches!(self.call.request, ApiRequest::Read(_))
    }

    fn has_yet_to_store(&self) -> bool {
        self.is_read()
            || self.call.request.is_for_history()
            || matches!(self.call.request, ApiRequest::PatchNode { .. })
    }

    /// Somebody has taken out `other`, and the decision did not know.
    pub fn overlook(&mut self, other: usize) {
        if self.has_yet_to_store() && other != self.node {
            self.leeway.unseen.insert(name_of(other));
        }
    }

    /// A read can only fail. A write whose guard has failed already would change nothing by landing.
    pub fn can_suffer(&self, mishap: Mishap) -> bool {
        mishap == Mishap::Refused
            || match self.call.request {
                ApiRequest::Read(_)
                | ApiRequest::ListResidents
                | ApiRequest::PollSignal { .. }
                | ApiRequest::ReadPower => false,
                ApiRequest::PatchNode { .. } => self.is_current,
                _ => true,
            }
    }

    pub fn describe(&self) -> String {
        format!("{}{}", describe(&self.call), if self.is_current || !self.has_yet_to_store() { "" } else { " (stale)" })
    }
}

pub fn describe(Call { request, decision, .. }: &Call) -> String {
    match request {
        ApiRequest::CreatePod { name, .. } => format!("create pod {name}"),
        ApiRequest::RemoveWorkload { pod, .. } => format!("evict {}", pod.name),
        ApiRequest::CreateRepair { order, .. } => format!("create {} {}", order.attempt.kind, order.attempt.name),
        ApiRequest::UpdateRequest { id, progress, .. } => format!("{id} is {progress:?}"),
        ApiRequest::UpdateUserRequest { claim, message, .. } => format!("{claim}: {message}"),
        ApiRequest::PutIncident { name, incident, .. } => {
            format!("{name} is {:?}: {}", incident.phase, incident.message)
        }
        ApiRequest::PatchNode { .. } => {
            let (state, reasons) = (&decision.plan.state, &decision.plan.reasons);
            let reasons: Vec<_> = reasons.iter().map(|(claim, reason)| format!("{claim}: {reason}")).collect();
            let cordon = if state.unschedulable { "cordoned" } else { "schedulable" };
            format!("store {cordon} {:?}; {}", state.record.runs.keys(), reasons.join("; "))
        }
        ApiRequest::AppendHistory(append) => {
            let added = append.history.entries.iter().skip(append.after.map_or(0, |(_, stored)| stored));
            format!("add to {}: {:?}", append.history.name, Vec::from_iter(added.map(|entry| &entry.message)))
        }
        request => format!("{request:?}"),
    }
}

impl World {
    /// The cluster under a new leader.
    pub(super) fn successor(&self) -> Cluster {
        let mut cluster = self.cluster.clone();
        cluster.elect(|_| 0);
        self.statuses
            .iter()
            .for_each(|(name, (admitted, batches))| cluster.fleet_mut().restore(name, *admitted, batches));
        cluster
    }

    pub(super) fn crash(&mut self) {
        self.cluster.crash();
        self.in_flight.clear();
    }

    /// Takes all that the controller has to say.
    pub(super) fn dispatch(&mut self) -> Outcome {
        // A node that was taken out is a surprise until the leader has heard of it.
        let (index, lags) = (&self.cluster.controller.index, self.lags(Watch::Node));
        self.surprises
            .retain(|node, version| lags && index.version(&Key::new(Kind::Node, name_of(*node))) < Some(*version));
        while let Some(output) = self.cluster.poll(self.now) {
            match output {
                Output::Call(call) if call.request.is_for_history() && !self.record.takes_steps => {
                    let reply = self.send_for_history(&call, false)?;
                    self.cluster.reply(&call.decision.node, reply, self.now);
                }
                Output::Call(call) => self.launch(call),
                Output::Ended(decision, _) => _ = self.in_flight.remove(&index_of(&decision.node)),
                _ => {}
            }
        }
        for it in self.in_flight.values_mut().chain(&mut self.late) {
            let stored = self.cluster.objects(&it.call.decision.node).and_then(|objects| objects.node_version());
            it.is_current = it.has_yet_to_store() && stored == it.call.node_version;
        }
        Ok(())
    }

    fn launch(&mut self, call: Call) {
        let node = index_of(&call.decision.node);
        let earlier = self.in_flight.remove(&node);
        let (has_had_reply, leeway) = (earlier.is_some(), earlier.map(|it| it.leeway).unwrap_or_default());
        let mut it = InFlight { node, call, leeway, is_late: false, is_current: true, has_had_reply };
        self.surprises.keys().for_each(|other| it.overlook(*other));
        if !it.has_yet_to_store() {
            it.leeway.unseen.clear();
        }
        self.in_flight.insert(node, it);
        self.stirred.0.push(node);
    }

    /// The node's call is answered, and so are the reads that follow from it, or the states would be too many.
    pub(super) fn execute(&mut self, node: usize, mishap: Option<Mishap>) -> Outcome {
        let Some(mut it) = self.in_flight.get(&node).cloned() else { return Ok(()) };
        let fail = |kind| Err(Error { kind, action: "send it", cause: "the server is busy".to_owned() }).into();
        let reply = match mishap {
            None => self.send(&mut it)?,
            Some(Mishap::Refused) => fail(ErrorKind::Refused),
            Some(Mishap::ReplyLost) => self.send(&mut it).map(|_| fail(ErrorKind::Unanswered))?,
            Some(Mishap::Delayed | Mishap::Deposed) => {
                self.late.push(InFlight { is_late: true, ..it.clone() });
                fail(ErrorKind::Unanswered)
            }
        };
        if mishap == Some(Mishap::Deposed) {
            self.crash();
            return Ok(());
        }
        self.in_flight.insert(node, it);
        self.cluster.reply(&name_of(node), reply, self.now);
        self.dispatch()?;
        match self.in_flight.get(&node) {
            Some(next) if next.has_had_reply && next.is_read() => self.execute(node, None),
            _ => Ok(()),
        }
    }

    pub(super) fn land(&mut self, index: usize) -> Outcome {
        let mut late = self.late.remove(index);
        self.send(&mut late).map(drop)
    }

    /// `node` has just been taken out, and this leader has not decided so.
    pub(super) fn surprise(&mut self, node: usize) {
        self.in_flight.values_mut().chain(&mut self.late).for_each(|it| it.overlook(node));
        self.surprises.extend(self.objects(node).node_version().map(|version| (node, version)));
    }

    pub(super) fn lags(&self, watch: Watch) -> bool {
        self.cluster.lagging().any(|(other, _)| other == watch)
    }

    /// Brings the rollouts' statuses up to date. Between such moments they are stale, and a new leader makes do.
    pub(super) fn publish(&mut self) {
        for summary in self.cluster.config().rollouts.keys().filter_map(|name| self.cluster.fleet().summary(name)) {
            let batches = summary.compartments.iter().map(|it| (it.name.clone(), it.batches)).collect();
            self.statuses.insert(summary.rollout.name().to_owned(), (summary.admitted, batches));
        }
    }
}
