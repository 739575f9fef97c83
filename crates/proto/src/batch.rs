//! The size of a monitor's batch, and how a refusal reads on the wire.

use haulout_health::{HealthEvent, Refusal, limits};
use tonic::Status;

use crate::proto;

pub const MAX_REQUEST_BYTES: usize = 1024 * 1024;

/// The batch as valid events, with their text cut to what is exported.
pub fn read_batch(events: Vec<proto::HealthEvent>) -> Result<Vec<HealthEvent>, Status> {
    let convert = |(index, event)| {
        HealthEvent::try_from(event).map_err(|cause| Status::invalid_argument(format!("events[{index}]: {cause}")))
    };
    let events = events.into_iter().enumerate().map(convert).collect::<Result<_, _>>()?;
    limits::for_export(events).map_err(|refusal| refusal_status(&refusal))
}

/// Stock Go monitors retry only on `UNAVAILABLE`, so that is the code for whatever passes without their help.
pub fn refusal_status(refusal: &Refusal) -> Status {
    let message = refusal.to_string();
    match refusal {
        Refusal::Invalid { .. } => Status::invalid_argument(message),
        Refusal::TooManyFaults { .. } | Refusal::TooManyChecks { .. } => Status::resource_exhausted(message),
        Refusal::TooManyRecoveries => Status::unavailable(message),
    }
}
