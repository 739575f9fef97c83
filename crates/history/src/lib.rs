//! Haulout's exported history: CloudEvents, gRPC and PostgreSQL sinks, the audit log and traces.
