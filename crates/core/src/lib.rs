//! Haulout's decisions: claims, admission, the planner and its invariants.
