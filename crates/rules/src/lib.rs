//! The CEL expressions and Go templates that users write into a policy, as NVSentinel reads them.
//!
//! Both are bounded in size, nesting and work, so that no policy can crash or stall the operator. Nothing here does I/O
//! or reads a clock.

mod cel;
mod template;

pub use self::cel::{Expression, LOOKUP, Lookups, Reference, Scope, Subject};
pub use self::template::{DrainValues, RepairValues, Template, TestValues};

/// Runs another crate's recursive parser, which needs more stack than a caller's thread has and may panic on bad input.
fn on_parser_stack<T: Send>(parse: impl FnOnce() -> Result<T, String> + Send) -> Result<T, String> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, parse);
        let thread = thread.map_err(|error| format!("cannot start the parser: {error}"))?;
        thread.join().unwrap_or_else(|_| Err("it cannot be parsed; check its syntax".to_owned()))
    })
}

/// Libraries quote whole values in their errors, which end up in a status.
fn brief(error: impl ToString) -> String {
    haulout_health::text::one_line(&error.to_string(), 240)
}
