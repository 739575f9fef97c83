//! Haulout's health events and the faults that they fold into.
