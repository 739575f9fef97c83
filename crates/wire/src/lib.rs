//! The gRPC protocols between monitors, Haulout's agent and its operator.
