//! The reader and the judge on a stand-in sysfs, with the real ledger and a clock of our own.

mod capacity;
mod counters;
mod links;
mod machine;
mod scope;
mod watching;

const NOTHING: [&str; 0] = [];
