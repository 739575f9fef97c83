//! What the ledger takes over from others: the faults that an earlier agent published, and NVSentinel's.

use anyhow::bail;
use haulout_api::node_health::{NodeHealth, NodeHealthSpec};
use haulout_health::{Health, HealthEvent, Ledger};
use haulout_k8s::QuarantineView;
use jiff::Timestamp;
use kube::core::DeserializeGuard;

/// Stands for the ID of a boot that had ended before the agent looked.
const EARLIER_BOOT: &str = "earlier";

/// The report that an agent with an empty state folder starts from.
pub(crate) fn published(
    stored: Option<DeserializeGuard<NodeHealth>>,
    node_uid: &str,
) -> anyhow::Result<NodeHealthSpec> {
    match stored {
        Some(DeserializeGuard(Ok(report))) if report.spec.node_uid == node_uid => Ok(report.spec),
        // An earlier Node of this name may have been another machine.
        Some(DeserializeGuard(Ok(_))) | None => Ok(NodeHealthSpec::default()),
        Some(DeserializeGuard(Err(invalid))) => bail!(
            "it may hold open faults that this agent cannot read ({}); upgrade the agent, or delete the object",
            invalid.error
        ),
    }
}

pub(crate) struct Inheritance {
    /// Present until the ledger has adopted it.
    pub published: Option<NodeHealthSpec>,
    pub quarantine: QuarantineView,
    pub booted: Option<Timestamp>,
}

impl Inheritance {
    /// Returns the report's `inherited`. The quarantine comes first, while the ledger still has its early recoveries.
    pub fn apply(self, ledger: &mut Ledger, boot_id: &str, now: Timestamp) -> String {
        let boot_of = |event: &HealthEvent| match event.generated_timestamp.zip(self.booted) {
            Some((occurred, booted)) if occurred < booted => EARLIER_BOOT.to_owned(),
            _ => boot_id.to_owned(),
        };
        let taken = match self.quarantine {
            QuarantineView::Foreign { digest, events } => {
                if self.published.as_ref().is_some_and(|published| published.inherited == digest) {
                    ledger.presume_inherited(&events);
                }
                ledger.inherit(&events, boot_of, now).map(|()| digest).map_err(|refusal| refusal.to_string())
            }
            QuarantineView::Ours(ids) => {
                ledger.hold(ids);
                Ok(String::new())
            }
            QuarantineView::Unreadable(cause) => Err(cause),
        };
        if let Some(published) = self.published {
            ledger.adopt(Health::clone(&published.health), now);
        }
        taken.unwrap_or_else(|cause| {
            tracing::warn!("cannot take over the Node's quarantine; fix or remove its annotation: {cause}");
            String::new()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_fault_is_of_an_earlier_boot_and_a_lost_state_folder_reopens_none() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let fault = |check: &str, second| HealthEvent {
            check_name: check.into(),
            is_fatal: true,
            generated_timestamp: Some(at(second)),
            ..HealthEvent::default()
        };
        let inherit = |published| {
            let events = vec![fault("Old", 10), fault("New", 30)];
            let quarantine = QuarantineView::Foreign { digest: "d".into(), events };
            let mut ledger = Ledger::default();
            let inheritance = Inheritance { published: Some(published), quarantine, booted: Some(at(20)) };
            assert_eq!(inheritance.apply(&mut ledger, "boot", at(40)), "d");
            ledger.health().clone()
        };
        let mut health = inherit(NodeHealthSpec::default());
        assert_eq!(health.faults.iter().map(|fault| &fault.boot_id).collect::<Vec<_>>(), [EARLIER_BOOT, "boot"]);

        health.faults.pop();
        let published =
            NodeHealthSpec { health: health.clone().into(), inherited: "d".into(), ..NodeHealthSpec::default() };
        assert_eq!(inherit(published), health);
    }
}
