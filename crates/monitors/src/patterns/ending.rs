//! When a pattern's fault ends.
//!
//! A drained node is quiet whatever is wrong with it, and a reboot fixes no hardware. So a fault that holds the node and
//! asks for a person ends only by what a person does: a new GPU, an uncordon, or turning its rule off.

use std::collections::BTreeMap;

use haulout_api::fleet_policy::{Pattern, PatternKind};
use haulout_health::{Action, Fault, HealthEvent, Monitor, is_another_boot};

use crate::patterns::gpus::pci;
use crate::patterns::matching::{entity, is_of_checks, matches};
use crate::patterns::memory::Location;
use crate::patterns::{AGENT, Step};

impl Step<'_> {
    /// Tells a recovery, in which the faults went before the quarantine did, from a person's release.
    pub(crate) fn follow_quarantine(&mut self) {
        let Some(listed) = self.moment.quarantine else { return };
        let now = self.moment.now.as_second();
        let open: BTreeMap<_, _> = self.ledger.health().faults.iter().map(|it| (&it.id, &it.event)).collect();
        let has_let_go = !self.memory.held.is_empty() && self.memory.held.keys().all(|id| !listed.contains(id));
        if has_let_go && self.memory.held.keys().any(|id| open.contains_key(id)) {
            self.memory.dismissed.extend(std::mem::take(&mut self.memory.held).into_keys());
            self.memory.returned = now;
            self.memory.overrule();
        } else if has_let_go && listed.is_empty() {
            let mut credits: Vec<_> = std::mem::take(&mut self.memory.held).into_values().flatten().collect();
            credits.sort();
            credits.dedup();
            self.memory.returned = now;
            for (rule, place) in credits {
                let Some(pattern) = self.analyzer.named(&rule) else { continue };
                if let Some(tally) = self.memory.history(pattern).tally(&place, now) {
                    (tally.last, tally.muted) = (now, false);
                    tally.mark(now, 0, pattern.count);
                }
            }
        }
        self.memory.dismissed.retain(|id| open.get(id).is_some_and(|event| event.agent == AGENT));

        let mut held = BTreeMap::new();
        for (id, event) in listed.iter().filter_map(|id| Some((id, *open.get(id)?))) {
            let asks_for_repair = event.recommended_action != Action::None && self.analyzer.heeds(event);
            let rules = self.analyzer.enabled().filter(|it| it.kind == PatternKind::Remediations && asks_for_repair);
            let rules = rules.filter(|it| matches(&it.events, event));
            held.insert(id.clone(), rules.filter_map(|it| Some((it.name.clone(), self.place(it, event)?))).collect());
        }
        // A fault that has recovered still stands for this quarantine, unless a later one does the same.
        let credits: Vec<&Vec<_>> = held.values().collect();
        self.memory.held.retain(|id, own| open.contains_key(id) || !credits.contains(&&*own));
        self.memory.held.extend(held);
    }

    pub(crate) fn end_what_is_over(&mut self) {
        let faults = self.own().filter_map(|fault| Some((fault.clone(), self.why_over(fault)?)));
        for (fault, why) in faults.collect::<Vec<_>>() {
            self.forget(&fault);
            self.end(vec![fault], why);
        }
    }

    fn why_over(&self, fault: &Fault) -> Option<&'static str> {
        let (now, boot_id) = (self.moment.now.as_second(), self.moment.boot_id);
        let Some(pattern) = self.analyzer.named(&fault.event.check_name) else {
            // A policy that is deleted by mistake must release no node.
            return (!self.moment.quarantine?.contains(&fault.id)).then_some("Its rule is gone");
        };
        if !pattern.enabled {
            return Some("Its rule was turned off");
        }
        let has_rebooted = is_another_boot(&fault.boot_id, boot_id);
        let action = fault.event.recommended_action;
        if has_rebooted && matches!(action, Action::ComponentReset | Action::RestartVm | Action::RestartBm) {
            return Some("The node has rebooted");
        }
        let quarantine = self.moment.quarantine?;
        let is_grave = fault.event.is_fatal || quarantine.contains(&fault.id);
        if is_grave && !quarantine.is_empty() {
            return None;
        }
        let tally = self.place(pattern, &fault.event).and_then(|place| self.memory.tally(&pattern.name, &place));
        let returned = if is_grave { self.memory.returned } else { 0 };
        let quiet_since = tally.map_or(0, |tally| tally.last).max(fault.first_seen.as_second()).max(returned);
        (now - quiet_since >= pattern.window.as_secs()).then_some("It has not recurred for a whole window")
    }

    pub(crate) fn notice_gpu(&mut self, pci: &str, uuid: &str) {
        if let Some(gpu) = self.memory.gpus.learn(pci, uuid) {
            let cured = self.on_gpu(&gpu).map(|(_, fault)| fault.clone()).collect();
            self.memory.forget_gpu(&gpu);
            self.end(cured, "The GPU was replaced");
        }
    }

    /// Ends what a new GPU cures, and what asked for the reset that `event` reports.
    pub(crate) fn notice_repair(&mut self, event: &HealthEvent) {
        if let Some((pci, uuid)) = pci(event).zip(entity(event, "GPU_UUID")) {
            self.notice_gpu(pci, uuid);
        }
        let is_recovery = event.is_healthy && event.is_actionable() && event.error_code.is_empty();
        let Some(gpu) = is_recovery.then(|| self.memory.gpus.name(event)).flatten() else { return };
        let cured = self.on_gpu(&gpu).filter(|(pattern, fault)| {
            fault.event.recommended_action == Action::ComponentReset && is_of_checks(&pattern.events, event)
        });
        let cured: Vec<_> = cured.map(|(_, fault)| fault.clone()).collect();
        cured.iter().for_each(|fault| self.forget(fault));
        self.end(cured, "The GPU was reset");
    }

    pub(crate) fn open_at(&self, pattern: &Pattern, place: &Location) -> Vec<Fault> {
        let of_rule = self.own().filter(|fault| fault.event.check_name == pattern.name);
        of_rule.filter(|fault| self.place(pattern, &fault.event).as_ref() == Some(place)).cloned().collect()
    }

    /// By id, since a healthy event with few entities would end its neighbours too.
    pub(crate) fn end(&mut self, faults: Vec<Fault>, why: &str) {
        for Fault { id, event, .. } in faults {
            self.ledger.close(&[id]);
            self.said.push(HealthEvent {
                is_healthy: true,
                is_fatal: false,
                recommended_action: Action::None,
                message: why.to_owned(),
                generated_timestamp: Some(self.moment.now),
                ..event
            });
        }
    }

    /// With those of our rules that were inherited from NVSentinel's analyzer, which never ends any.
    fn own(&self) -> impl Iterator<Item = &Fault> {
        self.ledger.health().faults.iter().filter(|Fault { event, .. }| {
            event.agent == AGENT
                && (Monitor::of(event) == Some(Monitor::Patterns) || self.analyzer.named(&event.check_name).is_some())
        })
    }

    fn on_gpu<'s>(&'s self, gpu: &'s str) -> impl Iterator<Item = (&'s Pattern, &'s Fault)> {
        let with_rule = self.own().filter_map(|fault| Some((self.analyzer.named(&fault.event.check_name)?, fault)));
        with_rule.filter(move |(pattern, fault)| self.place(pattern, &fault.event).is_some_and(|it| it.gpu() == gpu))
    }

    fn forget(&mut self, fault: &Fault) {
        let place = self.analyzer.named(&fault.event.check_name).and_then(|it| self.place(it, &fault.event));
        if let Some((history, place)) = self.memory.rules.get_mut(&fault.event.check_name).zip(place) {
            history.tallies.remove(&place);
        }
    }
}
