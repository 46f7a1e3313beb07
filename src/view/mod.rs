//! Each view answers one question, as a report.

pub mod groups;
pub mod info;
pub mod stat;
mod summary;
mod trust;
