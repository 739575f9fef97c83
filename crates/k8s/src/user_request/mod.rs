//! Between what people ask of nodes and the planner's view of it.

mod hold;
mod validation;

use haulout_planner::{ClaimId, UserRequest, UserRequestPhase, UserRequestSpec};
use jiff::Timestamp;
use kube::api::ObjectMeta;

pub trait UserRequestObject {
    fn claim(name: String) -> ClaimId;

    /// By node.
    fn to_user_requests(&self) -> Vec<(String, UserRequest)>;

    /// Makes the status show how it stands on `node`.
    fn record(&mut self, node: &str, phase: UserRequestPhase, message: String, now: Timestamp);

    /// Notes what the machine is known by, if the object outlives its Node.
    fn bind(&mut self, _machine: Vec<String>) {}
}

fn request(metadata: &ObjectMeta, spec: UserRequestSpec, shown: Option<(UserRequestPhase, String)>) -> UserRequest {
    let created = metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default();
    // Deleting one ends it, even while a finalizer keeps the object.
    let deleted =
        metadata.deletion_timestamp.as_ref().map(|_| (UserRequestPhase::Cancelled, "it was deleted".to_owned()));
    UserRequest { uid: metadata.uid.clone().unwrap_or_default(), created, spec, shown: deleted.or(shown) }
}
