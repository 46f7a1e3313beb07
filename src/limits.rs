//! Bounds on what an input may claim. Each is well above real use; `docs/limits.md` lists them.

use crate::error::Error;
use std::fmt::Display;

/// The largest real block is a 16 GiB huge page of 4 KiB frames: order 22.
pub const ORDER: u64 = 24;
pub const CPUS: u64 = 16_384;
pub const STACK_DEPTH: usize = 8_192;
pub const PAGE_SIZE: u64 = 1 << 20;
/// One chunk or section, after decompression.
pub const CHUNK_BYTES: usize = 64 << 20;
pub const EXPANSION: u64 = 500;
/// A chunk of kmem's own file is padded to this, so that a small file cannot be a long job.
pub const EVENTS_PER_BYTE: usize = 64;
/// The ledger may visit this many runs of 64 frames in large blocks, and this many more for each event.
pub const BLOCK_STEPS: (u64, u64) = (8_000_000, 32);
/// How many pageblocks the live pages may cover: 8 TiB of the usual ones.
pub const PAGEBLOCKS: u64 = 1 << 22;
pub const LINE_BYTES: usize = 1 << 20;
pub const EXPRESSION_NESTING: usize = 200;

/// The refusal for an input that passes one of the limits.
pub fn exceeded(what: &str, found: impl Display, limit: impl Display) -> Error {
    Error::new(format!("{what} is {found}, and kmem's limit is {limit}"))
        .hint("No kernel or recorder writes that, so the input is probably damaged: record it again.")
}

/// Refuses data that has unpacked to far more than any recording does: those reach about 50 to 1.
pub fn check_expansion(packed: u64, plain: u64) -> Result<(), Error> {
    if plain > CHUNK_BYTES as u64 && plain / packed.max(1) > EXPANSION {
        return Err(exceeded("the ratio of its compression", plain / packed.max(1), EXPANSION));
    }
    Ok(())
}
