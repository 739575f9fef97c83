//! The CEL expressions and Go templates that users write into a policy. Pure: no I/O and no clock.
