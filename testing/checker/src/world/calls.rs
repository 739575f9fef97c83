//! What follows from a call that lands, for the machine and for the promises.

use std::sync::Arc;

use haulout_checker::invariants::Happening;
use haulout_controller::memory::Reply;
use haulout_controller::{ApiRequest, Query, Response};
use haulout_planner::{Facts, Figure, Output, RequestId, RequestProgress, UserRequestPhase, Value};

use super::host::{Launched, Power};
use super::leader::InFlight;
use super::{Outcome, World};

impl World {
    /// The call reaches the API server or the provider.
    pub(super) fn send(&mut self, it: &mut InFlight) -> Outcome<Reply> {
        let (node, decision, before) = (it.node, Arc::clone(&it.call.decision), Arc::clone(self.objects(it.node)));
        if it.call.request.is_for_history() {
            return self.send_for_history(&it.call, it.is_late);
        }
        // An `Incident` is read, and then replaced at that version. Only a late write can find another.
        if let ApiRequest::PutIncident { name, .. } = &it.call.request {
            let open = before.facts.incidents.get(name);
            let is_closed = open.is_none() && before.history.contains_key(name);
            if it.is_late && (is_closed || open != decision.facts.incidents.get(name)) {
                return Ok(Ok(Response::Done).into());
            }
        }
        let mut reply = self.cluster.answer(&it.call, self.now);
        let has_changed = !Arc::ptr_eq(&before, self.objects(node));
        let uid = |facts: &Facts| facts.node.as_ref().map(|node| node.uid.clone());
        let shown = |object: String, status: String| Happening::Shown { object, status };
        self.stirred.0.push(node);

        match it.call.request.clone() {
            ApiRequest::Read(queries) if queries.contains(&Query::Pods) => {
                self.checker.confirm(&decision.node, &mut it.leeway);
            }
            ApiRequest::PatchNode { .. } if has_changed => self.witness_store(it, &before)?,
            ApiRequest::DeleteNode { .. } if has_changed => self.delete_node(node)?,
            ApiRequest::CreatePod { name, run } if has_changed => {
                if run.outage {
                    self.witness_work(it, &name)?;
                }
                self.machine(node).launched.insert(name, Launched { run: *run, boot: None, is_late: it.is_late });
            }
            ApiRequest::RemoveWorkload { pod, .. }
                if before.facts.workloads.iter().any(|all| all.contains_key(&pod)) =>
            {
                self.witness_eviction(it, &pod)?;
                self.note_eviction(it, &pod);
                let left = self.stored(node).workloads.clone().unwrap_or_default();
                if !left.contains_key(&pod) {
                    self.write_workloads(node, left);
                    self.happened(node, Happening::WorkloadGone(pod.name))?;
                }
            }
            ApiRequest::CreateRepair { order, kind } => {
                let asked = Happening::RepairAskedFor(order.fault.clone());
                self.checker.observe_with(&decision.node, asked, &it.leeway)?;
                match kind.map(|kind| RequestId { kind, name: order.attempt.name.clone() }) {
                    Some(id) => {
                        let machine = self.machine(node);
                        machine.faults_by_request.entry(id).or_insert(order.fault + &"+".repeat(machine.revivals));
                    }
                    None => self.witness_go_ahead(it, &order.attempt.name)?,
                }
            }
            ApiRequest::SendSignal { run: name, terminate } if uid(&before.facts) == uid(&decision.facts) => {
                let run = &decision.plan.state.record.runs[&name];
                self.witness_work(it, &name)?;
                self.machine(node).signals.insert(name, run.deadline);
                self.signal(node, &run.claim, terminate)?;
            }
            ApiRequest::PollSignal { .. } if self.machines[node].is_obeying() => {
                reply.result = Ok(Response::Unfinished)
            }
            ApiRequest::ReadOutput { .. } => {
                let speed = if self.machines[node].has_lasting_fault { 50.0 } else { 100.0 };
                let figure = Value::new(speed).map(|value| ("speed".to_owned(), Figure { value, unit: String::new() }));
                reply.result =
                    Ok(Response::Output(Ok(Output { figures: figure.into_iter().collect(), failure: None })));
            }
            ApiRequest::ReadPower if self.machines[node].power == Power::Off => reply.result = Ok(Response::Stopped),
            ApiRequest::UpdateRequest { id, progress, .. } if has_changed => {
                if progress == RequestProgress::AwaitingActor {
                    self.witness_go_ahead(it, &id.name)?;
                }
                self.happened(node, shown(id.to_string(), format!("{progress:?}")))?;
            }
            ApiRequest::UpdateUserRequest { claim, phase, message, .. } if has_changed => {
                let was_ready = before.facts.user_requests.get(&claim).and_then(|it| it.phase()) == Some(phase);
                if claim.is_maintenance() && phase == UserRequestPhase::Held && !was_ready {
                    self.witness_go_ahead(it, &claim.to_string())?;
                }
                if phase == UserRequestPhase::Parked {
                    self.happened(node, Happening::Parked)?;
                }
                self.happened(node, shown(claim.to_string(), message))?;
            }
            ApiRequest::PutIncident { name, incident, .. } if has_changed => {
                self.happened(node, shown(name, format!("{:?}", incident.phase)))?;
            }
            _ => {}
        }
        Ok(reply)
    }
}
