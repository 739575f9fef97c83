//! Patterns over time. They run inside each commit, so that an event and what it counts towards are stored together.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use haulout_api::fleet_policy::{MonitorMode, Monitors};
use haulout_api::keys::nvsentinel::{APPLIED_TAINTS, CORDON_PRE_EXISTING, IS_CORDONED};
use haulout_health::{HealthEvent, Ledger, Monitor, MonitorStatus};
use haulout_k8s::QuarantineView;
use haulout_monitors::context::Host;
use haulout_monitors::patterns::{Analyzer, Gpu, Memory, Moment};
use jiff::Timestamp;
use kube::api::ObjectMeta;

use crate::Handles;
use crate::boot::Boot;
use crate::surroundings::stored_settings;

/// How late a quiet node may notice that a window has passed.
const REVIEW_INTERVAL: Duration = Duration::from_mins(1);

/// What patterns end by, other than events.
#[derive(Clone, Default)]
pub(crate) struct Facts {
    /// See [`quarantine_of`].
    pub quarantine: Option<BTreeSet<String>>,
    gpus: Vec<Gpu>,
}

impl Facts {
    pub fn at<'a>(&'a self, boot_id: &'a str, now: Timestamp) -> Moment<'a> {
        Moment { now, boot_id, quarantine: self.quarantine.as_ref(), gpus: &self.gpus }
    }
}

/// The store's side. It only spares each commit the reading of the ledger's notes.
#[derive(Default)]
pub(crate) struct Patterns {
    analyzer: Option<(Monitors, Result<Analyzer, MonitorStatus>)>,
    /// What the last commit stored.
    stored: Option<Memory>,
}

impl Patterns {
    /// Feeds in the events of one commit, and returns the events that come of them.
    pub fn step<'e>(
        &mut self,
        ledger: &mut Ledger,
        events: impl IntoIterator<Item = &'e HealthEvent>,
        moment: Moment,
    ) -> Vec<HealthEvent> {
        let settings = stored_settings(ledger);
        self.analyzer.take_if(|(known, _)| *known != settings);
        let (settings, analyzer) = self.analyzer.get_or_insert_with(|| (settings.clone(), analyzer(settings)));
        let owner = Monitor::Patterns.to_string();
        let stored = self.stored.get_or_insert_with(|| Memory::restore(ledger.notes(&owner)));
        let (mut memory, mut said) = (stored.clone(), Vec::new());
        if let Ok(analyzer) = analyzer {
            said = analyzer.step(&mut memory, ledger, events, moment);
        } else if settings.mode(Monitor::Patterns) == MonitorMode::Off {
            memory = Memory::default();
            crate::monitors::close_earlier_boots(ledger, Monitor::Patterns, moment.boot_id);
        }
        if memory != *stored {
            ledger.set_notes(&owner, Arc::new(serde_json::json!(memory)));
            *stored = memory;
        }
        said
    }

    /// The last step did not reach the disk, and its events will be sent again.
    pub fn roll_back(&mut self) {
        self.stored = None;
    }
}

/// The rules, or why there are none.
fn analyzer(settings: Monitors) -> Result<Analyzer, MonitorStatus> {
    if settings.mode(Monitor::Patterns) == MonitorMode::Off {
        return Err(MonitorStatus::OFF);
    }
    Analyzer::new(settings)
        .map_err(|error| MonitorStatus::blind(&format!("the FleetPolicy's monitors.patterns.{error}"), []))
}

/// The ids of the faults for which the node is out. `None` if that cannot be told, as under NVSentinel's quarantine.
pub(crate) fn quarantine_of(node: &ObjectMeta) -> Option<BTreeSet<String>> {
    // A dry run lists faults too, and so does an incident that waits for the budget.
    let mut keys = node.annotations.iter().flat_map(|annotations| annotations.keys());
    let is_out = keys.any(|key| [IS_CORDONED, CORDON_PRE_EXISTING, APPLIED_TAINTS].contains(&key.as_str()));
    match QuarantineView::of(node) {
        QuarantineView::Ours(ids) => Some(ids.into_iter().filter(|_| is_out).collect()),
        QuarantineView::Foreign { events, .. } if events.is_empty() => Some(BTreeSet::new()),
        QuarantineView::Foreign { .. } | QuarantineView::Unreadable(_) => None,
    }
}

/// Publishes the monitor's status, and makes a commit whenever a fault may end without an event. Ends only with the store.
pub(crate) async fn review(Handles { host, boot, store, surroundings, .. }: &Handles) {
    let (mut commits, mut facts) = (store.subscribe(), store.facts.subscribe());
    loop {
        let gpus = gpus_of(host, boot).await.unwrap_or_default();
        store.facts.send_modify(|facts| facts.gpus = gpus);
        facts.mark_unchanged();
        let settings = stored_settings(&store.committed().ledger);
        if !store.flush().await {
            return;
        }
        surroundings.see(Monitor::Patterns, analyzer(settings.clone()).err().unwrap_or(MonitorStatus::WATCHING));
        tokio::select! {
            _ = async { commits.wait_for(|it| stored_settings(&it.ledger) != settings).await.is_ok() } => {}
            _ = facts.changed() => {}
            () = tokio::time::sleep(REVIEW_INTERVAL) => {}
        }
    }
}

/// The file outlives a boot, and so the exchange of a GPU. Only one that was written since tells what is there.
async fn gpus_of(host: &Host, boot: &Boot) -> Option<Vec<Gpu>> {
    #[derive(serde::Deserialize)]
    struct Metadata {
        gpus: Vec<Gpu>,
    }

    let about = tokio::fs::metadata(&host.metadata_file).await.ok().filter(|it| it.is_file())?;
    let written = Timestamp::try_from(about.modified().ok()?).ok()?;
    if boot.began().is_some_and(|began| written < began) {
        return None;
    }
    let host = host.clone();
    Some(tokio::task::spawn_blocking(move || host.read_metadata::<Metadata>()).await.ok()?.ok()?.gpus)
}

#[cfg(test)]
mod tests {
    use haulout_api::keys;

    use super::*;

    #[test]
    fn only_a_quarantine_of_ours_that_has_its_node_lists_faults() {
        let of = |pairs: &[(&str, &str)]| {
            let annotations = Some(pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect());
            quarantine_of(&ObjectMeta { annotations, ..ObjectMeta::default() }).map(Vec::from_iter)
        };
        let (record, events) = ((keys::RECORD, r#"{"episode": {}}"#), (keys::nvsentinel::EVENTS, r#"[{"id": "a"}]"#));
        assert_eq!(of(&[record, events, (IS_CORDONED, "True")]), Some(vec!["a".to_owned()]));
        assert_eq!(of(&[record, events]), Some(vec![]));
        assert_eq!(of(&[]), Some(vec![]));
        assert_eq!(of(&[events, (IS_CORDONED, "True")]), None);
    }
}
