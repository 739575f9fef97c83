//! Haulout's operator: watches, leader election and the executor.
