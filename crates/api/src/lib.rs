//! Haulout's custom resources, and the keys and formats that it shares with NodeWright and NVSentinel.
