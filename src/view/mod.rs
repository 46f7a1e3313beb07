//! Each view answers one question, as a report.

pub mod diff;
pub mod frag;
pub mod groups;
pub mod info;
pub mod leaks;
mod lifetimes;
mod meminfo;
mod pageblocks;
pub mod script;
pub mod stat;
mod summary;
mod trust;
