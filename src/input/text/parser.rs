//! Puts events together from their lines, which other CPUs' lines may come between.

use super::fields;
use super::line::{self, Head, Location, field};
use crate::error::{Error, Result};
use crate::input::funnel::{Funnel, checked_cpu};
use crate::input::{Supplements, not_a_recording};
use crate::kernel::tracepoints::kind_of;
use crate::limits;
use crate::model::{Context, Frame, Kind, Layer, Machine, Name, Note};
use crate::stream::{Aside, Sample, TaskChange, UNKNOWN_PID};
use hashbrown::HashMap;
use std::collections::VecDeque;
use xxhash_rust::xxh3::xxh3_64;

/// An event waits this many events for its stack.
pub const WAITING_EVENTS: usize = 4096;
/// More kinds of event than any kernel has.
const OTHER_EVENT_NAMES: usize = 10_000;

/// An event that may still gain fields from a wrapped line, or a stack.
#[derive(Default)]
struct Waiting {
    line_number: u64,
    name: String,
    kind: Kind,
    context: Context,
    time: u64,
    cpu: u64,
    tid: u32,
    pid: Option<u32>,
    comm: String,
    fields: String,
    /// A frame on each line.
    stack: String,
}

/// What a line that is not an event could continue.
#[derive(Default, Clone, Copy)]
enum Open {
    #[default]
    Nothing,
    /// The event with this serial number: its fields, or perf's stack.
    Event(u64),
    /// The kernel's stack for the event with this serial number.
    Stack(u64),
}

#[derive(Default)]
pub struct Parser {
    waiting: VecDeque<Waiting>,
    /// The serial number of the first that waits.
    passed: u64,
    spare: Vec<Waiting>,
    open: Open,
    /// By CPU, the latest events that have no stack yet: the thread, and a kmem event's serial number.
    stackless: HashMap<u64, Vec<(u32, Option<u64>)>>,
    names: HashMap<u32, (Name, Option<u32>)>,
    time: u64,
    cpus: Option<u32>,
    has_header: bool,
    by_pointer: bool,
    /// Set if the times are not a clock's: the highest so far, which keeps the lines in order.
    clamped_time: Option<u64>,
    /// Said once there is a page event.
    page_notes: Vec<Note>,
    /// What markers in the text report, and what its header does.
    lost: [u64; 2],
    lost_uncounted: bool,
}

impl Parser {
    pub fn is_full(&self) -> bool {
        self.waiting.len() >= WAITING_EVENTS
    }

    /// Works out from the events that wait what kind of kernel and clock they came from.
    pub fn describe(&mut self, supplements: &Supplements, funnel: &mut Funnel) -> Machine {
        let of_pages = || self.waiting.iter().filter(|event| event.kind.layer() == Layer::Page);
        self.by_pointer = of_pages().next().is_some()
            && of_pages().all(|event| field(&event.fields, "pfn").is_none() && field(&event.fields, "page").is_some());
        let mut latest = HashMap::new();
        let backwards = self.waiting.iter().filter(|event| latest.insert(event.cpu, event.time) > Some(event.time));
        if backwards.count() > 10 + self.waiting.len() / 10 {
            self.clamped_time = Some(0);
            funnel.notes.push(Note::warning(
                "The times keep going backwards, as with perf script --deltatime, so events are paired in the order \
                 of their lines, and times are not real.",
            ));
        }
        Machine {
            recorder: "a tracer, as text".to_owned(),
            cpus: self.cpus,
            page_size: supplements.page_size_or_guess(&mut self.page_notes),
            page_pointers: self.by_pointer,
            ..Machine::default()
        }
    }

    fn event(&mut self, serial: u64) -> Option<&mut Waiting> {
        self.waiting.get_mut(usize::try_from(serial.checked_sub(self.passed)?).ok()?)
    }

    pub fn line(&mut self, line: &str, number: u64, funnel: &mut Funnel) {
        if line.is_empty() || self.continues(line) {
            return;
        }
        if let Open::Event(_) = self.open {
            self.open = Open::Nothing;
        }
        match Head::parse(line) {
            Some(head)
                if !head.fields.starts_with("PERF_RECORD_") && (head.comm.is_some() || !line.starts_with('#')) =>
            {
                self.head(&head, number, funnel)
            }
            _ => self.remark(line),
        }
    }

    /// Takes the line if it belongs to the event before it.
    fn continues(&mut self, line: &str) -> bool {
        // A log's own prefix may stand in front of a frame.
        let line = line
            .find("=> ")
            .filter(|_| matches!(self.open, Open::Stack(_)) && !line.contains(" [0"))
            .map_or(line, |at| &line[at..]);
        let (serial, frame) = match self.open {
            Open::Stack(serial) if line.starts_with("=>") => (serial, true),
            Open::Event(_) | Open::Nothing | Open::Stack(_) if line.contains(": ") && Head::parse(line).is_some() => {
                return false;
            }
            Open::Event(serial) => match Location::of_perf(line) {
                Some((_, true)) => (serial, true),
                None if line.starts_with('(') && line.ends_with(')') => return true,
                Some((_, false)) => return true,
                None if line
                    .split_whitespace()
                    .next()
                    .is_some_and(|word| word.contains('=') && !word.starts_with(['=', '#'])) =>
                {
                    (serial, false)
                }
                None => return false,
            },
            _ => return false,
        };
        if let Some(event) =
            self.event(serial).filter(|event| event.stack.len() + event.fields.len() <= limits::LINE_BYTES)
        {
            if frame { event.stack.extend([line, "\n"]) } else { event.fields.extend([" ", line]) }
        }
        true
    }

    fn head(&mut self, head: &Head, line_number: u64, funnel: &mut Funnel) {
        self.open = Open::Nothing;
        let stackless = self.stackless.entry(head.cpu.min(limits::CPUS)).or_default();
        if head.event == "kernel_stack" || head.fields.starts_with("<stack trace") {
            let owner = stackless.pop().filter(|(tid, _)| *tid == head.tid).and_then(|(_, serial)| serial);
            return self.open = owner.map_or(Open::Nothing, Open::Stack);
        } else if head.event == "user_stack" || head.fields.starts_with("<user stack") {
            return;
        }
        let name = head.event.trim_start_matches("kmem:");
        let (kind, serial) = (kind_of(name), self.passed + self.waiting.len() as u64);
        if stackless.len() == Context::ALL.len() {
            stackless.remove(0);
        }
        stackless.push((head.tid, kind.map(|_| serial)));
        self.time = head.time.unwrap_or(self.time);
        let Some(kind) = kind else {
            let name = if head.event.is_empty() {
                "lines without an event's name (function calls, or perf script -F without `event`)"
            } else {
                head.event
            };
            if head.comm.is_some() && funnel.others.len() < OTHER_EVENT_NAMES && !funnel.others.contains(name) {
                funnel.others.insert(name.to_owned());
            }
            return;
        };
        let mut event = self.spare.pop().unwrap_or_default();
        for (buffer, text) in [
            (&mut event.name, name),
            (&mut event.comm, head.comm.unwrap_or_default()),
            (&mut event.fields, head.fields),
            (&mut event.stack, ""),
        ] {
            buffer.clear();
            buffer.push_str(text);
        }
        let Head { context, cpu, tid, pid, .. } = *head;
        self.waiting.push_back(Waiting { line_number, kind, context, time: self.time, cpu, tid, pid, ..event });
        self.open = Open::Event(serial);
    }

    /// A header, a marker of lost events, or something of no interest.
    fn remark(&mut self, line: &str) {
        let number_after = |label: &str| {
            line.split_once(label)?.1.trim_start().split(|c: char| !c.is_ascii_digit()).next()?.parse::<u64>().ok()
        };
        match line::loss(line) {
            Some(Some(count)) => self.lost[0] = self.lost[0].saturating_add(count),
            Some(None) => self.lost_uncounted = true,
            None => {}
        }
        if let Some(kept) = number_after("entries-written:") {
            self.lost[1] = number_after(&format!("{kept}/")).unwrap_or(0).saturating_sub(kept);
        }
        let cpus = number_after("#P:").or(number_after("cpus=").filter(|_| line.starts_with("cpus=")));
        self.cpus = cpus.and_then(|cpus| cpus.try_into().ok()).or(self.cpus);
        self.has_header |= cpus.is_some() || line.starts_with("# tracer:");
    }

    /// Sends events on, in the order of their lines, until only `keep` wait.
    pub fn pass_on(&mut self, keep: usize, funnel: &mut Funnel) {
        while self.waiting.len() > keep
            && let Some(mut event) = self.waiting.pop_front()
        {
            if let Some(time) = &mut self.clamped_time {
                *time = event.time.max(*time);
                event.time = *time;
            }
            if let Err(error) = self.send(&event, funnel) {
                funnel.skip(error.within(format_args!("line {}", event.line_number)));
            }
            self.passed += 1;
            self.spare.push(event);
        }
    }

    fn send(&mut self, event: &Waiting, funnel: &mut Funnel) -> Result<()> {
        let parsed = fields::parse(&event.name, event.kind, event.context, &event.fields, self.by_pointer);
        let Some(mut payload) = parsed.map_err(Error::new)? else { return Ok(()) };
        let cpu = checked_cpu(event.cpu)?;
        limits::check_name(&event.comm)?;
        let gfp = field(&event.fields, "gfp_flags").unwrap_or_default();
        let call_site = event.fields.split_once("call_site=").map(|(_, rest)| Location::of_kernel(rest));
        // The cache of shapes tells requests apart by these numbers.
        payload.request.gfp = xxh3_64(gfp.as_bytes());
        payload.request.call_site =
            call_site.as_ref().map_or(0, |at| at.address ^ xxh3_64(at.symbol.unwrap_or_default().as_bytes()));
        let Funnel { shapes, builder, resolver, .. } = funnel;
        let shape = shapes.shape(&payload, event.stack.as_bytes(), 0, || {
            let locate = |line| match str::strip_prefix(line, "=>") {
                Some(rest) => Some(Location::of_kernel(rest)),
                None => Location::of_perf(line).map(|(location, _)| location),
            };
            let stack: Vec<Location> = event.stack.lines().filter_map(locate).collect();
            if event.kind == Kind::PageAlloc {
                resolver.vouch(stack.iter().map(|location| location.address).filter(|&address| address != 0));
            }
            // perf may print a call site as an address, and name it in the stack.
            let call_site = call_site
                .as_ref()
                .map(|at| stack.iter().find(|frame| at.symbol.is_none() && frame.address == at.address).unwrap_or(at));
            let mut frame = |at: &Location| -> Frame {
                let found = resolver.find(at.address);
                let agrees = at.symbol.is_none() || at.symbol == found.0;
                builder.frame(at.address, (at.symbol.or(found.0), at.module.as_deref().or(found.1.filter(|_| agrees))))
            };
            let (frames, call_site) = (stack.iter().map(&mut frame).collect(), call_site.map(frame));
            builder.define(&payload, (gfp, None), frames, call_site)
        })?;
        if event.kind.layer() == Layer::Page {
            funnel.notes.append(&mut self.page_notes);
        }
        if event.kind == Kind::Fallback {
            let order = field(&event.fields, "pageblock_order").and_then(|order| order.parse().ok());
            funnel.announce_pageblock_order(order);
        }
        self.name_task(event, funnel);
        funnel.push(Sample {
            time: event.time,
            address: payload.address,
            shape,
            tid: event.tid,
            pid: event.pid.unwrap_or(UNKNOWN_PID),
            cgroup: 0,
            cpu,
        });
        Ok(())
    }

    fn name_task(&mut self, event: &Waiting, funnel: &mut Funnel) {
        let is_known = self.names.get(&event.tid).is_some_and(|(comm, pid)| **comm == event.comm && *pid == event.pid);
        if !is_known && !matches!(&*event.comm, "" | "<...>") {
            let comm = Name::from(&*event.comm);
            self.names.insert(event.tid, (comm.clone(), event.pid));
            funnel.push_aside(
                event.time,
                Aside::Task(TaskChange::Named { pid: event.pid.unwrap_or(UNKNOWN_PID), tid: event.tid, comm }),
            );
        }
    }

    pub fn close(&self, funnel: &mut Funnel) -> Result<()> {
        let lost = self.lost[0].max(self.lost[1]);
        funnel.notes.extend((lost > 0).then_some(Note::Lost { count: Some(lost) }));
        funnel.notes.extend(self.lost_uncounted.then_some(Note::Lost { count: None }));
        let is_trace = self.has_header || self.passed > 0 || !funnel.others.is_empty();
        if is_trace { Ok(()) } else { Err(not_a_recording()) }
    }
}
