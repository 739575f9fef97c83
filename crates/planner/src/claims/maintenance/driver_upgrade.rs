//! The GPU Operator's driver upgrades. It asks nobody for a node, but it passes over those that have its skip label.

use std::convert::Infallible;
use std::sync::LazyLock;

use super::turn::{self, Turn};
use crate::claims::{Claim, Precedence, Summary};
use crate::needs::{Builder, Needs};
use crate::view::View;
use crate::{ClaimId, Eviction, External, MaintenanceDrain, Person, Reason, SKIP_UPGRADE_LABEL};

const REQUESTOR: &str = "the GPU Operator";

/// Only the pods that have a GPU keep its driver from being unloaded.
static DRAIN: LazyLock<MaintenanceDrain> = LazyLock::new(|| {
    let eviction = Eviction { gpu_pods_only: true, force: true, delete_empty_dir: true, ..Eviction::default() };
    MaintenanceDrain { awaited: None, eviction: Some(eviction) }
});

pub(super) struct DriverUpgrade;

fn is_paced(view: &View) -> bool {
    view.rules().neighbours.paces_driver_upgrades && view.node.driver_upgrade_state().is_some()
}

pub(super) fn is_under_way(view: &View) -> bool {
    view.node.driver_upgrade_state().is_some_and(|state| !["", "uncordon-required", "upgrade-done"].contains(&state))
}

/// A skip label that was there before ours is a person's.
pub(super) fn claim(view: &View) -> Option<DriverUpgrade> {
    let is_due = is_paced(view)
        && view.node.driver_upgrade_state() == Some("upgrade-required")
        && view.own_label(SKIP_UPGRADE_LABEL) != Some("true");
    (is_due || turn::has_node(view, &ClaimId::DriverUpgrade)).then_some(DriverUpgrade)
}

/// The label has to be there before an upgrade is due, since the GPU Operator begins at once.
pub(crate) fn hold_back_upgrades(view: &View) -> Option<(ClaimId, Needs)> {
    let is_held_back = is_paced(view) && !turn::has_node(view, &ClaimId::DriverUpgrade);
    let labels = || [(SKIP_UPGRADE_LABEL.to_owned(), "true".to_owned())].into();
    is_held_back.then(|| (ClaimId::DriverUpgrade, Needs { labels: labels(), ..Needs::default() }))
}

fn proceed(b: &mut Builder, precedence: &Precedence) -> Result<Infallible, Reason> {
    let view = b.view;
    if turn::has_node(view, &b.claim) {
        turn::keep_node(b);
    } else if view.is_cancelled(&b.claim) {
        return Err(Person::Cancelled.into());
    } else if view.node.ignored {
        return Err(Person::Ignored.into());
    } else {
        Turn { requestor: REQUESTOR, uid: "", drain: &DRAIN }.take(b, precedence)?;
    }
    Err(match view.node.driver_upgrade_state() {
        Some("upgrade-failed") => Person::RequestorFailed(REQUESTOR.to_owned()).into(),
        _ => External::InMaintenance(REQUESTOR.to_owned()).into(),
    })
}

impl Claim for DriverUpgrade {
    fn id(&self) -> ClaimId {
        ClaimId::DriverUpgrade
    }

    fn summary(&self, view: &View) -> Summary {
        turn::summary(view, &self.id(), REQUESTOR)
    }

    fn needs(self: Box<Self>, view: &View, precedence: Precedence) -> (Reason, Needs) {
        let mut b = Builder::new(view, self.id());
        let Err(reason) = proceed(&mut b, &precedence);
        (reason, b.needs)
    }
}
