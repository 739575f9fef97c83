use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

/// Kubernetes keeps times to the second, so anything finer would never compare equal to what was stored.
pub(crate) fn time(now: Timestamp) -> Time {
    Time(haulout_planner::whole_seconds(now))
}

pub(crate) fn truth(holds: bool) -> &'static str {
    if holds { "True" } else { "False" }
}

/// Replaces the condition of the same type, or else adds this one.
pub(crate) fn set(conditions: &mut Vec<Condition>, condition: Condition) {
    match conditions.iter_mut().find(|earlier| earlier.type_ == condition.type_) {
        Some(earlier) => *earlier = condition,
        None => conditions.push(condition),
    }
}

/// Builds an object's conditions, keeping the transition time of each one whose status has not changed.
pub(crate) struct Conditions<'a> {
    pub earlier: &'a [Condition],
    pub generation: Option<i64>,
    pub now: Timestamp,
}

impl Conditions<'_> {
    pub fn make(&self, kind: &str, status: &str, reason: &str, message: impl Into<String>) -> Condition {
        let unchanged = self.earlier.iter().find(|earlier| earlier.type_ == kind && earlier.status == status);
        Condition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: message.into(),
            observed_generation: self.generation,
            last_transition_time: unchanged.map_or_else(|| time(self.now), |c| c.last_transition_time.clone()),
        }
    }
}
