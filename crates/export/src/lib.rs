//! Haulout's exported history: CloudEvents, gRPC and PostgreSQL sinks, the audit log and traces.
//!
//! Nothing here is on the path of a repair. Delivery is at least once, and an [`Entry`] keeps its id however often it
//! is sent, so a consumer can drop repeats.

mod audit;
mod entry;
mod incidents;
mod options;
mod retention;
mod sinks;
mod traces;
mod transport;

pub use audit::Audit;
pub use entry::{Entry, Work};
pub use incidents::Watch;
pub use options::Options;
pub use sinks::Sinks;
pub use traces::{TraceGuard, trace_ids, traces};

/// Runs on the leader for ever: exports Incidents and deletes expired objects.
pub async fn run(client: kube::Client, options: Options, sinks: Sinks, watch: Watch) {
    let is_exporting = !sinks.names_for_work().is_empty();
    tokio::join!(incidents::export(&client, &sinks, watch), retention::run(&client, &options, is_exporting));
}
