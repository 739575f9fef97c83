//! The part of Haulout's operator that agents call.
