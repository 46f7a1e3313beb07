//! Records the running kernel.
//!
//! Drain threads empty the rings, one thread to a group of CPUs. The live source merges what they
//! send into batches. A [`Session`] turns the events on and off, and [`record`] ties all that to a
//! command and a file.

mod cpu;
mod destination;
mod disk;
mod drain;
mod gates;
mod host;
mod naming;
mod record;
mod session;
mod source;
mod tracefs;
mod workload;

#[cfg(test)]
mod simulated;

pub use destination::{Destination, give_to_sudo_user};
pub use record::{Plan, Progress, Status, record};
pub use session::{Options, RingSize};
