//! Opens the events on every CPU, and turns them on and off.

use super::cpu::{CpuEvents, CpuRing, OpenError, Setup, Wanted};
use super::drain::Lane;
use super::naming::Naming;
use super::source::{Inlet, LiveSource};
use super::tracefs::Tracefs;
use super::{gates, host};
use crate::error::{Context, Error, Result};
use crate::kernel::bytes::Endian;
use crate::kernel::format::Format;
use crate::kernel::procfs;
use crate::kernel::symbols::SymbolTable;
use crate::kernel::tracepoints::{TRACEPOINTS, Tracepoints, ZERO_SIZE_POINTER};
use crate::model::{Kind, Layer, Machine, Note};
use crate::stream::{Aside, TaskChange};
use crate::sys::{process, system};
use crate::units::size;
use std::sync::Arc;

#[derive(Debug, Clone, Copy)]
pub enum RingSize {
    Pages(u64),
    Bytes(u64),
}

/// What to trace.
#[derive(Debug, Clone)]
pub struct Options {
    pub layers: Vec<Layer>,
    /// By layer.
    pub stacks: [bool; 2],
    pub max_stack: Option<u16>,
    pub ring: Option<RingSize>,
}

pub struct Session {
    cpus: Vec<Arc<CpuEvents>>,
    inlet: Inlet<CpuRing>,
    enabled: bool,
    /// What the user should hear before the recording starts.
    pub notices: Vec<String>,
}

type Opened = Vec<(Arc<CpuEvents>, Lane<CpuRing>)>;

impl Session {
    /// Nothing is traced until `enable`.
    pub fn open(options: &Options, command: Vec<String>) -> Result<(Session, LiveSource)> {
        let mut machine = Machine { command, ..host::describe() };
        let mut setup = Setup { max_stack: options.max_stack.unwrap_or(0), ..Setup::default() };
        let tracepoints = choose_tracepoints(options, &mut machine, &mut setup)?;
        let cpus = host::online_cpus();
        let asked = ring_bytes(options.ring, cpus.len());
        setup.ring_bytes = asked;
        process::raise_open_file_limit();
        let opened = open_cpus(&cpus, &mut setup)?;

        let symbols = std::fs::File::open("/proc/kallsyms").map(std::io::BufReader::new).and_then(SymbolTable::read);
        let symbols = symbols.unwrap_or_default();
        let nameless = symbols.is_empty() && (machine.holds.stacks || machine.holds.slab);
        let tasks = host::tasks();
        machine.start_now(system::now());
        let (source, inlet) = LiveSource::start(machine, Arc::new(Naming::new(tracepoints, symbols)), opened.len())?;
        let mut session = Session { cpus: Vec::new(), inlet, enabled: false, notices: Vec::new() };
        for task in tasks {
            session.inlet.announce_first(Aside::Task(TaskChange::Existing(task)));
        }
        for (events, lane) in opened {
            session.cpus.push(events);
            session.inlet.add_lane(lane);
        }
        if nameless {
            session.warn(gates::hidden_addresses());
        }
        if setup.ring_bytes < asked {
            session.notices.push(format!(
                "Each ring has {} instead of {}, for lack of memory or of the right to lock it (ulimit -l).",
                size(setup.ring_bytes as u64),
                size(asked as u64)
            ));
        }
        Ok((session, source))
    }

    /// Tells the user now, and every reader of the recording later.
    fn warn(&mut self, text: String) {
        self.inlet.announce(|_| Aside::Note(Note::warning(&text)));
        self.notices.push(text);
    }

    fn switch(&self, frees: bool, on: bool) -> Result<()> {
        self.cpus.iter().try_for_each(|cpu| cpu.switch(frees, on)).context("cannot switch the events on or off")
    }

    /// Frees come on first and go off last, so that the edges invent no leaks.
    pub fn enable(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.enabled, true) {
            self.switch(true, true)?;
            self.inlet.announce(|_| Aside::Resume);
            self.switch(false, true)?;
            self.checkpoint();
        }
        Ok(())
    }

    /// Stops tracing allocations. Frees are still traced, to end the allocations already seen.
    pub fn pause(&mut self) -> Result<()> {
        if self.enabled {
            self.checkpoint();
            self.enabled = false;
            self.switch(false, false)?;
            self.inlet.announce(|_| Aside::Pause);
        }
        Ok(())
    }

    /// Notes the time and the kernel's own counters, so that even a killed recording has them.
    pub fn checkpoint(&self) {
        if self.enabled
            && let Some((pgalloc, pgfree)) = host::read("/proc/vmstat").as_deref().and_then(procfs::page_counters)
        {
            self.inlet.announce(|_| Aside::Counters { pgalloc, pgfree });
        }
        self.inlet.announce(|time| Aside::Note(Note::Clock { time }));
    }

    /// Call this from the thread that is about to start the command.
    pub fn expect_command(&self, comm: &[u8]) {
        let comm = crate::model::name_from_bytes(&comm[..comm.len().min(15)]);
        self.inlet.announce(|_| Aside::Task(TaskChange::Launching { parent_tid: system::thread_id(), comm }));
    }
}

/// Ends the recording. The source goes on until it has delivered all that the rings hold.
impl Drop for Session {
    fn drop(&mut self) {
        // If these fail, closing the descriptors has the same effect a little later.
        let _ = self.pause();
        let _ = self.switch(true, false);
    }
}

fn choose_tracepoints(options: &Options, machine: &mut Machine, setup: &mut Setup) -> Result<Tracepoints> {
    let tracefs = Tracefs::find()?;
    let mut formats = Vec::new();
    for (name, kind) in TRACEPOINTS.into_iter().filter(|(_, kind)| options.layers.contains(&kind.layer())) {
        let Some(text) = tracefs.format("kmem", name)? else {
            if kind == Kind::Fallback || name.ends_with("_node") {
                continue;
            }
            return Err(gates::no_tracepoint(name));
        };
        let stack = options.stacks[kind.layer() as usize] && !kind.is_free();
        // Half of all calls to kfree free nothing.
        let filter = (name == "kfree").then(|| format!("ptr > {ZERO_SIZE_POINTER}"));
        setup.wanted.push(Wanted { id: Format::parse(&text).id, is_free: kind.is_free(), stack, filter });
        machine.holds.include(kind, stack);
        formats.push(text);
    }
    let tracepoints = Tracepoints::new(formats.iter().map(String::as_str), Endian::NATIVE, machine)?;
    machine.pageblock_order = machine.pageblock_order.or_else(host::pageblock_order);
    Ok(tracepoints)
}

/// By default a ring holds about a tenth of a second of a CPU that does nothing but fault pages in,
/// but all rings together stay within 1 GiB and 1/32 of the machine's memory.
fn ring_bytes(asked: Option<RingSize>, cpus: usize) -> usize {
    let page = system::page_size() as u64;
    let bytes = match asked {
        Some(RingSize::Pages(pages)) => pages.saturating_mul(page),
        Some(RingSize::Bytes(bytes)) => bytes,
        None => {
            let budget = (host::memory_bytes().unwrap_or(u64::MAX) / 32).min(1 << 30) / cpus.max(1) as u64;
            1 << budget.clamp(128 << 10, 16 << 20).ilog2()
        }
    };
    bytes.clamp(page, 1 << 30).next_power_of_two() as usize
}

/// Tries again with less, for as long as the kernel refuses something that can be done without.
fn open_cpus(cpus: &[u16], setup: &mut Setup) -> Result<Opened> {
    loop {
        let is_offline =
            |error: &OpenError| matches!(error, OpenError::Event(cause) if cause.raw_os_error() == Some(libc::ENODEV));
        let attempts = cpus.iter().map(|&cpu| CpuEvents::open(setup, cpu));
        match attempts.filter(|attempt| !attempt.as_ref().is_err_and(is_offline)).collect::<Result<Opened, _>>() {
            Ok(opened) if opened.is_empty() => {
                return Err(Error::new("found no online CPU").hint("Check that /sys and /proc are mounted."));
            }
            Ok(opened) => return Ok(opened),
            Err(OpenError::Ring(_)) if setup.ring_bytes > system::page_size() => setup.ring_bytes /= 2,
            Err(OpenError::Ring(cause)) => return Err(gates::cannot_map(&cause)),
            Err(OpenError::Event(cause)) => return Err(gates::cannot_open(&cause)),
        }
    }
}
