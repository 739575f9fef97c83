//! Turns NVSentinel's settings into a Haulout FleetPolicy.
