//! Text as editors and mailers save it.

use crate::error::{Context, Result};
use crate::input::bytes::Stream;
use crate::kernel::bytes::Endian;
use crate::limits;
use crate::window::Window;
use std::io::{self, Read};

/// The byte order, if this is UTF-16, with or without a mark.
pub fn utf16_order(start: &[u8]) -> Option<Endian> {
    let is_ascii_in = |endian: Endian| {
        let units = || start.chunks_exact(2).filter_map(|unit| endian.u16(unit, 0));
        units().all(|unit| unit != 0) && units().filter(|&unit| unit < 0x80).count() * 4 > start.len()
    };
    [Endian::Little, Endian::Big]
        .into_iter()
        .find(|&endian| endian.u16(start, 0) == Some(0xfeff) || is_ascii_in(endian))
}

/// UTF-16 in, UTF-8 out.
struct Transcoder {
    units: Window<Stream>,
    endian: Endian,
    text: io::Cursor<Vec<u8>>,
}

impl Read for Transcoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.text.position() == self.text.get_ref().len() as u64 {
            let mut units: Vec<u16> =
                self.units.peek(4)?.chunks_exact(2).filter_map(|unit| self.endian.u16(unit, 0)).collect();
            if units.len() > 1 {
                units.pop_if(|unit| (0xd800..0xdc00).contains(unit));
            }
            self.units.consume(2 * units.len());
            self.text = io::Cursor::new(String::from_utf16_lossy(&units).into_bytes());
        }
        self.text.read(buffer)
    }
}

pub struct Lines {
    window: Window<Stream>,
    pub number: u64,
}

impl Lines {
    pub fn new(stream: Stream, utf16: Option<Endian>) -> Lines {
        let stream = match utf16 {
            Some(endian) => Box::new(Transcoder { units: Window::new(stream), endian, text: io::Cursor::default() }),
            None => stream,
        };
        Lines { window: Window::new(stream), number: 0 }
    }

    /// Replaces `line` with the next one, less its ending, any byte order mark and any quoting.
    /// Returns false at the end.
    pub fn read(&mut self, line: &mut String) -> Result<bool> {
        let mut searched = 0;
        loop {
            let bytes = self.window.peek(searched + 2).context("cannot read")?;
            let found = memchr::memchr2(b'\n', b'\r', &bytes[searched..]).map(|at| searched + at);
            let end = found.unwrap_or(bytes.len());
            if end > limits::LINE_BYTES {
                let limit = crate::units::size(limits::LINE_BYTES as u64);
                return Err(limits::passed(&format!("the length of line {}", self.number + 1), limit));
            }
            // The byte after a carriage return has to be at hand, unless the input ends there.
            let at_end = bytes.len() < searched + 2;
            if !at_end && (found.is_none() || bytes[end..] == *b"\r") {
                searched = end;
                continue;
            }
            if bytes.is_empty() {
                return Ok(false);
            }
            let strip = |text: &str, line: &mut String| {
                line.push_str(
                    text.trim_start_matches(|c: char| c.is_whitespace() || matches!(c, '>' | '\u{feff}')).trim_end(),
                )
            };
            line.clear();
            match str::from_utf8(&bytes[..end]) {
                Ok(text) => strip(text, line),
                Err(_) => strip(&crate::model::name_from_bytes(&bytes[..end]), line),
            }
            let ending = if bytes[end..].starts_with(b"\r\n") { 2 } else { 1 };
            self.window.consume(end + ending);
            self.number += 1;
            return Ok(true);
        }
    }
}
