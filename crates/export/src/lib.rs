//! Haulout's exported history: CloudEvents, gRPC and PostgreSQL sinks, the audit log and traces.
//!
//! Nothing here is on the path of a repair. Delivery is at least once, and an [`Entry`] keeps its id however often it
//! is sent, so a consumer can drop repeats.

mod audit;
mod backoff;
mod entry;
mod exporter;
mod incidents;
mod node_histories;
mod options;
mod retention;
mod rollouts;
mod sinks;
mod traces;
mod transport;

pub use audit::Audit;
pub use entry::{Entry, NodeEntry, RolloutEntry, Work};
pub use exporter::Watch;
pub use options::Options;
pub use rollouts::RolloutQueue;
pub use sinks::Sinks;
pub use traces::{TraceGuard, trace_ids, traces};

/// Runs on the leader for ever: exports Incidents and NodeHistories, and deletes expired objects.
pub async fn run(client: kube::Client, namespace: String, options: Options, sinks: Sinks, watch: Watch) {
    let is_exporting = !sinks.names_for_work().is_empty();
    tokio::join!(
        exporter::run(&client, &incidents::SOURCE, &sinks, watch),
        exporter::run(&client, &node_histories::SOURCE, &sinks, watch),
        retention::run(&client, &namespace, &options, is_exporting),
    );
}
