//! The file's framing: a preamble, then checksummed chunks that can be found again after damage.

use crate::kernel::bytes::Endian::Little;
use crate::limits;
use crate::window::Window;
use std::io::{self, Read};

const MAGIC: &[u8; 8] = b"\x89KMEM\r\n\x1a";
pub const MAJOR_VERSION: u16 = 1;
const MINOR_VERSION: u16 = 0;
pub const PREAMBLE_BYTES: usize = 16;
const SYNC: &[u8; 4] = b"\xf5kmc";
pub const HEADER_BYTES: usize = 24;

/// A reader skips an unknown chunk whose type is a lower-case letter, and refuses any other.
pub mod kind {
    pub const MACHINE: u8 = b'M';
    pub const DEFINITIONS: u8 = b'D';
    pub const NOTES: u8 = b'N';
    pub const EVENTS: u8 = b'E';
    pub const END: u8 = b'Z';
}

/// Either mark will do, so that damage to one does not hide the file.
pub fn is_kmem_file(start: &[u8]) -> bool {
    let cut_in_magic = start.len() >= 2 && MAGIC.starts_with(start);
    start.starts_with(MAGIC) || cut_in_magic || start.get(PREAMBLE_BYTES..).and_then(Header::parse).is_some()
}

pub fn write_preamble(out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(MAGIC);
    out.extend([MAJOR_VERSION, MINOR_VERSION].iter().flat_map(|version| version.to_le_bytes()));
    seal(out, start);
}

/// The major and minor version, unless the preamble is damaged.
pub fn read_preamble(bytes: &[u8]) -> Option<(u16, u16)> {
    let bytes = unsealed(bytes, PREAMBLE_BYTES)?;
    Some((Little.u16(bytes, 8)?, Little.u16(bytes, 10)?))
}

fn seal(out: &mut Vec<u8>, start: usize) {
    out.extend(crc32fast::hash(&out[start..]).to_le_bytes());
}

fn unsealed(bytes: &[u8], length: usize) -> Option<&[u8]> {
    let sealed = bytes.get(..length - 4)?;
    (Little.u32(bytes, length - 4)? == crc32fast::hash(sealed) || cfg!(fuzzing)).then_some(sealed)
}

#[derive(Debug, Clone, Copy)]
pub struct Header {
    pub kind: u8,
    /// Counts up from zero, so that a missing chunk is noticed.
    pub sequence: u32,
    pub length: usize,
    checksum: u32,
}

pub fn write(kind: u8, sequence: u32, payload: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(SYNC);
    let words = [u32::from(kind), sequence, payload.len() as u32, crc32fast::hash(payload)];
    out.extend(words.iter().flat_map(|word| word.to_le_bytes()));
    seal(out, start);
    out.extend_from_slice(payload);
}

impl Header {
    fn parse(bytes: &[u8]) -> Option<Header> {
        let bytes = unsealed(bytes, HEADER_BYTES).filter(|bytes| bytes.starts_with(SYNC))?;
        Some(Header {
            kind: bytes[4],
            sequence: Little.u32(bytes, 8)?,
            length: Some(Little.u32(bytes, 12)? as usize).filter(|&length| length <= limits::CHUNK_BYTES)?,
            checksum: Little.u32(bytes, 16)?,
        })
    }
}

pub enum Found {
    /// Its payload was copied out.
    Chunk(Header),
    /// Bytes were passed over.
    Damage,
    /// The file ends inside a chunk.
    Cut,
    Nothing,
}

pub fn next(window: &mut Window<impl Read>, payload: &mut Vec<u8>) -> io::Result<Found> {
    let bytes = window.peek(HEADER_BYTES)?;
    if bytes.len() < HEADER_BYTES {
        return Ok(if bytes.is_empty() { Found::Nothing } else { Found::Cut });
    }
    let Some(header) = Header::parse(bytes) else {
        let skip = memchr::memmem::find(&bytes[1..], SYNC).map_or(bytes.len() - SYNC.len(), |at| at + 1);
        window.consume(skip);
        return Ok(Found::Damage);
    };
    let length = HEADER_BYTES + header.length;
    let Some(body) = window.peek(length)?.get(HEADER_BYTES..length) else {
        return Ok(Found::Cut);
    };
    // A fuzzer could never get past the checksums.
    let sound = crc32fast::hash(body) == header.checksum || cfg!(fuzzing);
    payload.clear();
    payload.extend_from_slice(body);
    window.consume(length);
    Ok(if sound { Found::Chunk(header) } else { Found::Damage })
}
