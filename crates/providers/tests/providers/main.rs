//! Providers against servers that the tests start. Their environment reaches only loopback addresses.

mod aws;
mod azure;
mod emulator;
mod gcp;
mod harness;
mod notices;
mod plugin;
mod redfish;
mod sensors;
mod settings;
mod throttling;
mod transport;
