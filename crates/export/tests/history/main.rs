//! History as its consumers see it: stand-in servers on loopback, a real PostgreSQL and a real control plane.

mod cloudevents;
mod cluster;
mod grpc;
mod harness;
mod options;
mod postgres;
mod postgres_certificates;
mod postgres_server;
mod traces;
