//! What people ask of nodes, other than a repair.

mod hold;
mod validation;

pub use self::hold::*;
pub use self::validation::*;
