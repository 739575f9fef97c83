//! The taints and labels that claims keep on a node. Each stays for as long as some claim asks for it in every pass.

use super::Pass;
use crate::{AppliedLabel, AppliedTaint, Taint};

impl Pass<'_> {
    pub fn taint(&mut self, taint: &Taint) {
        if !self.wanted_taints.iter().any(|wanted| wanted.takes_place_of(taint)) {
            self.wanted_taints.push(taint.clone());
        }
    }

    pub fn label(&mut self, key: &str, value: &str) {
        self.wanted_labels.insert(key.to_owned(), value.to_owned());
    }

    /// A label as it would be without us.
    pub fn own_label(&self, key: &str) -> Option<&str> {
        match self.node.state.record.labels.get(key) {
            Some(applied) => applied.previous.as_deref(),
            None => self.node.labels.get(key).map(String::as_str),
        }
    }

    /// Forgets every recorded taint but `wanted`, and removes those that were ours.
    pub(super) fn lift_taints(&mut self, wanted: &[Taint]) {
        let state = &mut self.plan.state;
        let is_wanted = |applied: &AppliedTaint| wanted.iter().any(|taint| taint.takes_place_of(&applied.taint));
        for lifted in state.record.taints.extract_if(.., |applied| !is_wanted(applied)) {
            state.taints.retain(|taint| lifted.pre_existing || !taint.takes_place_of(&lifted.taint));
        }
    }

    pub(super) fn settle_marks(&mut self) {
        let wanted = std::mem::take(&mut self.wanted_taints);
        self.lift_taints(&wanted);
        let state = &mut self.plan.state;
        // Whoever placed a taint before us may lift it. We then place our own.
        state.record.taints.retain(|applied| !applied.pre_existing || self.node.state.has_taint(&applied.taint));
        for taint in wanted {
            if !state.record.taints.iter().any(|applied| applied.taint.takes_place_of(&taint)) {
                let pre_existing = state.has_taint(&taint);
                state.taints.extend((!pre_existing).then(|| taint.clone()));
                state.record.taints.push(AppliedTaint { taint, pre_existing, since: self.now });
            }
        }

        let labels = std::mem::take(&mut self.wanted_labels).into_iter().map(|(key, value)| {
            let previous = match self.record().labels.get(&key) {
                Some(applied) => applied.previous.clone(),
                None => self.node.labels.get(&key).cloned(),
            };
            (key, AppliedLabel { value, previous })
        });
        self.record_mut().labels = labels.collect();
    }
}
