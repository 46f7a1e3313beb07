//! trace.dat's header, in versions 6 and 7.

use crate::error::{Context, Error, Result};
use crate::input::bytes::Slice;
use crate::input::funnel::checked_cpu;
use crate::input::tracing_data::{Fields, MAGIC, TracingData, damaged};
use crate::kernel::bytes::Endian;
use crate::kernel::symbols::SymbolTable;
use crate::limits;
use crate::model::{Machine, name_from_bytes};
use crate::units::parse_integer;
use std::collections::HashSet;
use std::io::{BufReader, Read};

mod option {
    pub const DONE: u64 = 0;
    pub const DATE: u64 = 1;
    pub const STATISTICS: u64 = 2;
    pub const BUFFER: u64 = 3;
    pub const CLOCKS: u64 = 4;
    pub const UNAME: u64 = 5;
    pub const OFFSET: u64 = 7;
    pub const CPUS: u64 = 8;
    pub const VERSION: u64 = 11;
    pub const TSC: u64 = 14;
    pub const PAGE_HEADER: u64 = 16;
    pub const FTRACE_FORMATS: u64 = 17;
    pub const FORMATS: u64 = 18;
    pub const KALLSYMS: u64 = 19;
    pub const TASK_NAMES: u64 = 21;
    pub const LATENCY_TEXT: u64 = 22;
}

/// Each CPU of each instance is one stream.
const MOST_STREAMS: usize = 4 * limits::CPUS as usize;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    None,
    Zstd,
    Zlib,
}

impl Compression {
    /// Reads a block: its packed size, its plain size, and its data.
    pub fn block(self, fields: &mut Fields<impl Read>) -> Result<Vec<u8>> {
        let (packed_size, size) = (fields.number(4)?, fields.number(4)?);
        if size > limits::CHUNK_BYTES as u64 {
            return Err(limits::exceeded("the size of a compressed block", size, limits::CHUNK_BYTES));
        }
        let packed = fields.bytes(packed_size)?;
        let mut plain = Vec::new();
        let unpacked = match self {
            Compression::Zlib => {
                flate2::read::ZlibDecoder::new(&packed[..]).take(size).read_to_end(&mut plain).map(|_| plain)
            }
            _ => zstd::bulk::decompress(&packed, size as usize),
        };
        unpacked
            .ok()
            .filter(|plain| plain.len() as u64 == size)
            .ok_or_else(|| damaged("a compressed block does not unpack"))
    }
}

/// Where one CPU's pages are.
pub struct Place {
    pub instance: usize,
    pub cpu: u16,
    pub offset: u64,
    pub size: u64,
    pub page_size: u64,
    pub compression: Compression,
}

#[derive(Default)]
pub struct Header {
    pub tracing: TracingData,
    pub machine: Machine,
    pub symbols: SymbolTable,
    pub task_names: Vec<u8>,
    pub places: Vec<Place>,
    /// Events that the kernel's statistics say were overwritten or dropped.
    pub lost: Option<u64>,
    pub time_offset: i64,
    /// A multiplier and a shift, from the time stamp counter to nanoseconds.
    pub time_scale: Option<(u64, u32)>,
    /// The index of the CPUs' data was missing.
    pub salvaged: bool,
    compression: Compression,
    instances: usize,
    unpacked: u64,
}

fn latency_only() -> Error {
    Error::new("it holds a latency tracer's text, and no kmem events")
        .hint("Record with: trace-cmd record -e kmem:mm_page_alloc -e kmem:mm_page_free")
}

impl Header {
    pub fn read(file: &Slice) -> Result<(Header, Endian)> {
        let mut fields = Fields::new(BufReader::new(file.clone()), Endian::Little);
        let mut header = Header { tracing: TracingData::start(&mut fields)?, ..Header::default() };
        header.machine =
            Machine { recorder: "trace-cmd".to_owned(), page_size: header.tracing.page_size, ..Machine::default() };
        header.machine.check()?;
        match header.tracing.version.as_str() {
            "6" => header.read_version_6(file, &mut fields)?,
            "7" => header.read_version_7(file, &mut fields)?,
            other => {
                return Err(Error::new(format!("it is trace.dat version {other}, and kmem reads 6 and 7"))
                    .hint("Try trace-cmd convert --file-version 7."));
            }
        }
        Ok((header, fields.endian))
    }

    fn read_version_6(&mut self, file: &Slice, fields: &mut Fields<impl Read>) -> Result<()> {
        self.tracing.read_formats(fields)?;
        self.read_symbols(fields)?;
        let _printk_formats = fields.counted(4)?;
        self.task_names = fields.counted(8)?;
        let cpus = fields.number(4)?;
        self.machine.cpus = Some(cpus as u32);
        let (mut tag, mut instances) = (fields.bytes(10)?, Vec::new());
        if tag.starts_with(b"options") {
            while let id @ 1.. = fields.number(2)? {
                let body = fields.counted(4)?;
                instances.extend(fields.endian.u64(&body, 0).filter(|_| id == option::BUFFER));
                self.describe(id, &body, fields.endian);
            }
            tag = fields.bytes(10)?;
        }
        self.read_cpu_table(&tag, cpus, fields)?;
        if let Ok(clocks) = fields.counted(8) {
            self.describe(option::CLOCKS, &clocks, fields.endian);
        }
        for offset in instances {
            let mut fields = Fields::new(file.part(offset, u64::MAX), fields.endian);
            self.read_cpu_table(&fields.bytes(10)?, cpus, &mut fields)?;
        }
        Ok(())
    }

    fn read_cpu_table(&mut self, tag: &[u8], cpus: u64, fields: &mut Fields<impl Read>) -> Result<()> {
        if !tag.starts_with(b"flyrecord") {
            return Err(if tag.starts_with(b"latency") {
                latency_only()
            } else {
                damaged("the table of CPUs is missing")
            });
        }
        self.instances += 1;
        (0..cpus).try_for_each(|cpu| self.read_place(cpu, self.tracing.page_size, Compression::None, fields))
    }

    fn read_place(
        &mut self,
        cpu: u64,
        page_size: u64,
        compression: Compression,
        fields: &mut Fields<impl Read>,
    ) -> Result<()> {
        if self.places.len() == MOST_STREAMS || !(512..=limits::CHUNK_BYTES as u64).contains(&page_size) {
            return Err(damaged("the table of CPUs makes no sense"));
        }
        let (cpu, offset, size) = (checked_cpu(cpu)?, fields.number(8)?, fields.number(8)?);
        self.places.push(Place { instance: self.instances, cpu, offset, size, page_size, compression });
        Ok(())
    }

    fn read_symbols(&mut self, fields: &mut Fields<impl Read>) -> Result<()> {
        let length = fields.number(4)?;
        self.symbols =
            SymbolTable::read(BufReader::new((&mut fields.reader).take(length))).context("cannot read its symbols")?;
        Ok(())
    }

    fn read_version_7(&mut self, file: &Slice, fields: &mut Fields<impl Read>) -> Result<()> {
        let name = fields.name()?;
        self.compression = match name.as_str() {
            "none" => Compression::None,
            "zstd" => Compression::Zstd,
            "zlib" => Compression::Zlib,
            other => {
                return Err(Error::new(format!("it is compressed with {other}"))
                    .hint("Try trace-cmd convert --compression zstd."));
            }
        };
        let (version, mut next, endian) = (fields.name()?, fields.number(8)?, fields.endian);
        // The signature, the version, three small fields, the compression's name and version, and an offset.
        let first_section = (MAGIC.len() + 2 + 6 + name.len() + version.len() + 2 + 8) as u64;
        let mut visited = HashSet::new();
        while next != 0 {
            if !visited.insert(next) {
                return Err(damaged("its option sections form a loop"));
            }
            let section = match self.section(file, std::mem::take(&mut next), endian) {
                Err(_) if !self.tracing.formats.is_empty() => return self.salvage(file, first_section, endian),
                section => section?,
            };
            let mut options = Fields::new(&section[..], endian);
            while !options.reader.is_empty() {
                let (id, body) = (options.number(2)?, options.counted(4)?);
                match id {
                    option::DONE => next = endian.u64(&body, 0).unwrap_or(0),
                    option::BUFFER => self.read_buffer(file, &mut Fields::new(&body[..], endian))?,
                    option::LATENCY_TEXT => return Err(latency_only()),
                    option::PAGE_HEADER..=option::KALLSYMS | option::TASK_NAMES => {
                        self.read_section(id, file, endian.u64(&body, 0).unwrap_or(0), endian)?
                    }
                    _ => self.describe(id, &body, endian),
                }
            }
        }
        Ok(())
    }

    /// The index comes last, so a cut file has lost it. The first buffer's section can still be
    /// found by walking, and each CPU's data starts on a page of its own.
    fn salvage(&mut self, file: &Slice, mut offset: u64, endian: Endian) -> Result<()> {
        let (page_size, at) = (self.tracing.page_size, |offset| Fields::new(file.part(offset, u64::MAX), endian));
        self.salvaged = true;
        let (compression, end) = loop {
            let (is_buffer, (compression, size)) =
                (at(offset).number(2)? == option::BUFFER, self.enter(&mut at(offset))?);
            let end = (offset + 16).saturating_add(size);
            if is_buffer {
                break (compression, if size == 0 { file.end } else { end.min(file.end) });
            }
            offset = end;
        };
        let (mut page, mut latest) = ((offset + 16).next_multiple_of(page_size), u64::MAX);
        let is_indexed = !self.places.is_empty();
        while page + 8 < end && !is_indexed {
            let (mut fields, start) = (at(page), page);
            // Plain pages start with their time, which falls back where the next CPU begins.
            let time = if compression == Compression::None { fields.number(8)? } else { 0 };
            if time < latest || compression != Compression::None {
                let cpu = checked_cpu(self.places.len() as u64)?;
                self.places.push(Place { instance: 0, cpu, offset: start, size: 0, page_size, compression });
            }
            for _ in 0..if compression == Compression::None { 0 } else { fields.number(4)? } {
                let Ok(packed) = fields.number(4) else { break };
                fields = at(fields.reader.position + 4 + packed);
            }
            (page, latest) = (fields.reader.position.next_multiple_of(page_size), time);
            self.places.last_mut().into_iter().for_each(|place| place.size += page - start);
        }
        Ok(())
    }

    /// Reads a section's header, and says how its contents are stored.
    fn enter(&self, fields: &mut Fields<Slice>) -> Result<(Compression, u64)> {
        let (_id, flags, _name, size) = (fields.number(2)?, fields.number(2)?, fields.number(4)?, fields.number(8)?);
        Ok((if flags & 1 == 1 { self.compression } else { Compression::None }, size))
    }

    fn section(&mut self, file: &Slice, offset: u64, endian: Endian) -> Result<Vec<u8>> {
        let mut fields = Fields::new(file.part(offset, u64::MAX), endian);
        let section = match self.enter(&mut fields)? {
            (Compression::None, size) => fields.bytes(size)?,
            (compression, _) => compression.block(&mut fields)?,
        };
        self.unpacked += section.len() as u64;
        limits::check_expansion(file.end / 16, self.unpacked)?;
        Ok(section)
    }

    fn read_section(&mut self, id: u64, file: &Slice, offset: u64, endian: Endian) -> Result<()> {
        let section = self.section(file, offset, endian)?;
        let fields = &mut Fields::new(&section[..], endian);
        match id {
            option::PAGE_HEADER => self.tracing.read_page_header(fields),
            option::FTRACE_FORMATS => self.tracing.read_system("ftrace", fields),
            option::FORMATS => self.tracing.read_systems(fields),
            option::KALLSYMS => self.read_symbols(fields),
            _ => fields.counted(8).map(|names| self.task_names = names),
        }
    }

    fn read_buffer(&mut self, file: &Slice, fields: &mut Fields<&[u8]>) -> Result<()> {
        let (offset, _name, clock, page_size) = (fields.number(8)?, fields.name()?, fields.name()?, fields.number(4)?);
        let (compression, _) = self.enter(&mut Fields::new(file.part(offset, u64::MAX), fields.endian))?;
        self.instances += 1;
        for _ in 0..fields.number(4)? {
            self.machine.clock = Some(clock.clone());
            let cpu = fields.number(4)?;
            self.read_place(cpu, page_size, compression, fields)?;
        }
        Ok(())
    }

    fn describe(&mut self, id: u64, body: &[u8], endian: Endian) {
        let text = name_from_bytes(body);
        let signed = || match text.trim().strip_prefix('-') {
            Some(digits) => (parse_integer(digits).unwrap_or(0) as i64).wrapping_neg(),
            None => parse_integer(text.trim()).unwrap_or(0) as i64,
        };
        let machine = &mut self.machine;
        match id {
            option::DATE => self.time_offset = self.time_offset.wrapping_add(signed().wrapping_mul(1000)),
            option::OFFSET => self.time_offset = self.time_offset.wrapping_add(signed()),
            option::TSC => {
                self.time_scale = endian
                    .u32(body, 0)
                    .map(u64::from)
                    .zip(endian.u32(body, 4))
                    .filter(|&(by, shift)| by > 0 && shift < 64)
            }
            option::CPUS => machine.cpus = endian.u32(body, 0),
            option::VERSION => machine.recorder = format!("trace-cmd {text}"),
            option::CLOCKS => {
                machine.clock =
                    machine.clock.take().or_else(|| Some(text.split_once('[')?.1.split_once(']')?.0.to_owned()))
            }
            option::UNAME => {
                let mut words = text.split(' ').skip(1).map(str::to_owned);
                (machine.host, machine.kernel, machine.arch) = (words.next(), words.next(), words.last());
            }
            option::STATISTICS => {
                let counts = text.lines().filter_map(|line| {
                    line.strip_prefix("overrun:").or(line.strip_prefix("dropped events:"))?.trim().parse().ok()
                });
                self.lost = counts.chain(self.lost).reduce(u64::saturating_add);
            }
            _ => {}
        }
    }
}
