//! Tests of the `kmem` program, as its users run it.

mod basics;
mod machines;
mod needs;
mod recorder;
mod reports;
mod support;
