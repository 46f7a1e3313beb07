//! Varints, strings and compressed blocks: what chunk payloads are made of.

use crate::limits;
use crate::model::{Context, Kind, MigrateType, Shape};

/// Higher levels cost the recorder much and gain little: times, the bulk of a file, are noise.
const ZSTD_LEVEL: i32 = 1;

/// The difference, folded so that small ones of either sign are small.
#[inline(always)]
pub fn fold(from: u64, to: u64) -> u64 {
    let step = to.wrapping_sub(from) as i64;
    ((step << 1) ^ (step >> 63)) as u64
}

#[inline(always)]
pub fn unfold(from: u64, folded: u64) -> u64 {
    from.wrapping_add((folded >> 1) ^ (folded & 1).wrapping_neg())
}

#[derive(Default)]
pub struct Output(pub Vec<u8>);

impl Output {
    #[inline]
    pub fn number(&mut self, number: impl Into<u64>) {
        let mut number = number.into();
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }

    pub fn length(&mut self, length: usize) {
        self.number(length as u64);
    }

    #[inline]
    pub fn step(&mut self, from: u64, to: u64) {
        self.number(fold(from, to));
    }

    pub fn optional(&mut self, number: Option<impl Into<u64>>) {
        self.number(number.is_some());
        number.into_iter().for_each(|number| self.number(number));
    }

    pub fn text(&mut self, text: Option<&str>) {
        self.text_up_to(text, limits::NAME_BYTES);
    }

    /// Only a damaged input has a longer one, and a reader would drop the whole chunk for it.
    pub fn text_up_to(&mut self, text: Option<&str>, most: usize) {
        let text = text.and_then(|text| (0..=text.len().min(most)).rev().find_map(|end| text.get(..end)));
        self.length(text.map_or(0, |text| text.len() + 1));
        self.0.extend_from_slice(text.unwrap_or_default().as_bytes());
    }

    /// All of a shape but its site.
    pub fn shape(&mut self, shape: &Shape) {
        self.0.extend([shape.kind as u8, shape.order, shape.migrate as u8, shape.context as u8]);
        self.number(shape.slab_bytes);
    }
}

/// Every method returns `None` for data that is cut or malformed.
#[derive(Clone, Default)]
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    #[inline(always)]
    pub fn number(&mut self) -> Option<u64> {
        let (mut number, mut shift) = (0, 0);
        while shift < u64::BITS {
            let (&byte, rest) = self.0.split_first()?;
            self.0 = rest;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
            shift += 7;
        }
        None
    }

    pub fn small<T: TryFrom<u64>>(&mut self) -> Option<T> {
        T::try_from(self.number()?).ok()
    }

    #[inline(always)]
    pub fn step(&mut self, from: u64) -> Option<u64> {
        Some(unfold(from, self.number()?))
    }

    pub fn optional<T: TryFrom<u64>>(&mut self) -> Option<Option<T>> {
        if self.number()? == 0 { Some(None) } else { self.small().map(Some) }
    }

    pub fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        let (taken, rest) = self.0.split_at_checked(length)?;
        self.0 = rest;
        Some(taken)
    }

    pub fn text(&mut self) -> Option<Option<&'a str>> {
        self.text_up_to(limits::NAME_BYTES)
    }

    pub fn text_up_to(&mut self, most: usize) -> Option<Option<&'a str>> {
        match self.small::<usize>().filter(|&length| length <= most + 1)?.checked_sub(1) {
            Some(length) => str::from_utf8(self.bytes(length)?).ok().map(Some),
            None => Some(None),
        }
    }

    pub fn one_of<T: Copy>(&mut self, choices: &[T]) -> Option<T> {
        choices.get(self.small::<usize>()?).copied()
    }

    pub fn shape(&mut self) -> Option<Shape> {
        Some(Shape {
            site: 0,
            kind: self.one_of(&Kind::ALL)?,
            order: self.small().filter(|&order| u64::from(order) <= limits::ORDER)?,
            migrate: self.one_of(&MigrateType::ALL)?,
            context: self.one_of(&Context::ALL)?,
            slab_bytes: self.small()?,
        })
    }
}

#[derive(Default)]
pub struct Packer(zstd::bulk::Compressor<'static>);

impl Packer {
    pub fn new() -> Packer {
        Packer(zstd::bulk::Compressor::new(ZSTD_LEVEL).unwrap_or_default())
    }

    /// Appends a block: its plain length, its packed length (zero if stored plain), and its bytes.
    pub fn block(&mut self, plain: &[u8], output: &mut Output) {
        let packed = self.0.compress(plain).ok().filter(|packed| packed.len() < plain.len());
        output.length(plain.len());
        output.length(packed.as_ref().map_or(0, Vec::len));
        output.0.extend_from_slice(packed.as_deref().unwrap_or(plain));
    }
}

#[derive(Default)]
pub struct Unpacker {
    zstd: zstd::bulk::Decompressor<'static>,
    /// How many bytes it has given out.
    pub produced: u64,
}

impl Unpacker {
    /// Replaces `plain` with the next block.
    pub fn block(&mut self, input: &mut Input, plain: &mut Vec<u8>) -> Option<()> {
        let length = input.small().filter(|&length| length <= limits::BLOCK_BYTES)?;
        plain.clear();
        plain.reserve(length);
        self.produced += length as u64;
        match input.small()? {
            0 => plain.extend_from_slice(input.bytes(length)?),
            packed => drop(self.zstd.decompress_to_buffer(input.bytes(packed)?, plain).ok()?),
        }
        (plain.len() == length).then_some(())
    }
}
