//! The condition that says whether a `MaintenanceRequest` has been published.

use easy_ext::ext;
use haulout_api::MaintenanceRequest;
use haulout_health::text::one_line;
use jiff::Timestamp;

use crate::condition::{Conditions, truth};

const EMITTED: &str = "HealthEventEmitted";

#[ext(MaintenanceRequestExt)]
impl MaintenanceRequest {
    pub fn is_emitted(&self) -> bool {
        let mut conditions = self.status.iter().flat_map(|status| &status.conditions);
        conditions.any(|condition| condition.type_ == EMITTED && condition.status == "True")
    }

    /// Sets `HealthEventEmitted`, and returns whether that is a change.
    pub fn set_emitted(&mut self, emitted: bool, reason: &str, message: &str, now: Timestamp) -> bool {
        let status = self.status.get_or_insert_default();
        let conditions = Conditions { earlier: &status.conditions, generation: self.metadata.generation, now };
        let wanted = vec![conditions.make(EMITTED, truth(emitted), reason, one_line(message, 500))];
        std::mem::replace(&mut status.conditions, wanted) != status.conditions
    }
}
