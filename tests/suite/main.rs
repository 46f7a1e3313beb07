//! Tests of the `kmem` program, as its users run it.

mod basics;
mod foreign;
mod machines;
mod needs;
mod peer;
mod recorder;
mod reports;
mod slab;
mod support;
mod text;
