//! One node as planning has left it so far. Claims only read it.

mod budget;
mod clock;
mod faults;
mod monitors;
mod node;
mod runs;

pub(crate) use self::clock::Clock;
pub(crate) use self::node::View;
pub(crate) use self::runs::Progress;
