//! Between what people ask of nodes and the planner's view of it.

mod hold;
mod validation;

use haulout_planner::{Ask, AskPhase, ClaimId, Wish};
use jiff::Timestamp;
use kube::api::ObjectMeta;

pub trait AskObject {
    fn claim(name: String) -> ClaimId;

    /// By node.
    fn to_asks(&self) -> Vec<(String, Ask)>;

    /// Makes the status show how it stands on `node`.
    fn record(&mut self, node: &str, phase: AskPhase, message: String, now: Timestamp);

    /// Notes what the machine is known by, if the object outlives its Node.
    fn bind(&mut self, _machine: Vec<String>) {}
}

fn ask(metadata: &ObjectMeta, wish: Wish, shown: Option<(AskPhase, String)>) -> Ask {
    let created = metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default();
    // Deleting one ends it, even while a finalizer keeps the object.
    let deleted = metadata.deletion_timestamp.as_ref().map(|_| (AskPhase::Cancelled, "it was deleted".to_owned()));
    Ask { uid: metadata.uid.clone().unwrap_or_default(), created, wish, shown: deleted.or(shown) }
}
