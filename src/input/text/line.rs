//! The grammar of one line from tracefs, `trace-cmd report` or `perf script`.

use crate::kernel::functions::module_name;
use crate::kernel::tracepoints::kind_of;
use crate::model::Context;
use crate::units::{SECOND, parse_decimal};

/// What precedes an event's fields. Any part but the name may be missing.
#[derive(Debug, Default, PartialEq)]
pub struct Head<'a> {
    pub comm: Option<&'a str>,
    pub tid: u32,
    pub pid: Option<u32>,
    pub cpu: u64,
    pub context: Context,
    pub time: Option<u64>,
    pub event: &'a str,
    pub fields: &'a str,
}

/// Each word, with where it starts.
fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split_whitespace().map(move |word| (word.as_ptr().addr() - text.as_ptr().addr(), word))
}

fn time_of(word: &str) -> Option<u64> {
    let word = word.strip_suffix(':')?;
    match word.trim_end_matches(['+', '!', '#', '*', '@', '$']).strip_suffix("us") {
        Some(micros) => parse_decimal(micros, 1000),
        None => parse_decimal(word, if word.contains('.') { SECOND } else { 1 }),
    }
}

fn split_last(text: &str) -> (&str, &str) {
    let (before, last) = text.trim_end().rsplit_once(char::is_whitespace).unwrap_or(("", text.trim_end()));
    (before.trim_end(), last)
}

impl<'a> Head<'a> {
    pub fn parse(line: &'a str) -> Option<Head<'a>> {
        // A task's name could look like a time, but not like one that follows a task's id.
        let timed = words(line).filter_map(|(at, word)| Some((at, word.len(), time_of(word)?)));
        let mut heads = timed
            .take(4)
            .map(|(at, length, time)| Head { time: Some(time), ..Head::around(&line[..at], &line[at + length..]) });
        let first = heads.next();
        if first.as_ref().is_some_and(|head| head.comm.is_some()) {
            return first;
        }
        heads.find(|head| head.comm.is_some()).or(first.filter(|head| !head.event.is_empty())).or_else(|| {
            let is_event = |word: &str| {
                word.strip_suffix(':').is_some_and(|name| kind_of(name.trim_start_matches("kmem:")).is_some())
            };
            let (at, _) = words(line).find(|(_, word)| is_event(word)).filter(|_| line.contains('='))?;
            Some(Head::around(&line[..at], &line[at..]))
        })
    }

    fn around(before: &'a str, after: &'a str) -> Head<'a> {
        let mut head = Head::default();
        // Between the time and the event, perf may print the period, and trace-cmd a difference.
        if let Some((at, word)) =
            words(after).find(|(_, word)| !word.bytes().all(|byte| byte.is_ascii_digit() || b"(+)".contains(&byte)))
        {
            head.fields = &after[at..];
            if let Some(name) = word.strip_suffix(':') {
                (head.event, head.fields) = (name, after[at + word.len()..].trim_start());
            }
        }
        let task = head.take_cpu_and_flags(before);
        head.take_task(task);
        head
    }

    /// Returns what is left in front of them.
    fn take_cpu_and_flags(&mut self, text: &'a str) -> &'a str {
        let bracketed = |word: &str| word.strip_prefix('[')?.strip_suffix(']')?.parse::<u64>().ok();
        let (before, last) = split_last(text);
        let (before_that, second_last) = split_last(before);
        // The latency layout runs them together, as in `1d.s1.`.
        let (digits, letters) = last.split_at(last.find(|c: char| !c.is_ascii_digit()).unwrap_or(last.len()));
        let are_flags = (4..=6).contains(&letters.len())
            && letters.starts_with(['.', 'd', 'D', 'b', 'X'])
            && !letters.contains('-');
        let (cpu, flags, rest) = match (bracketed(last), bracketed(second_last), digits.parse()) {
            (Some(cpu), ..) => (cpu, "", before),
            (_, Some(cpu), _) => (cpu, last, before_that),
            (_, _, Ok(cpu)) if are_flags => (cpu, letters, before),
            _ => return text.trim_end(),
        };
        self.cpu = cpu;
        self.context = match flags {
            _ if flags.contains(['z', 'Z']) => Context::Nmi,
            _ if flags.contains(['h', 'H']) => Context::HardIrq,
            _ if flags.contains('s') => Context::SoftIrq,
            _ => Context::Task,
        };
        rest
    }

    fn take_task(&mut self, mut text: &'a str) {
        if let Some((before, group)) = text.strip_suffix(')').and_then(|text| text.rsplit_once('(')) {
            (text, self.pid) = (before.trim_end(), group.trim().parse().ok());
        }
        let (before, last) = split_last(text);
        let id = |digits: &str| digits.parse::<i32>().ok().map(|id| id.max(0) as u32);
        let (comm, tid) = match (id(last), last.split_once('/'), text.rsplit_once('-')) {
            (Some(tid), ..) => (before, tid),
            (_, Some((pid, tid)), _) if id(pid).and(id(tid)).is_some() => {
                self.pid = id(pid);
                (before, id(tid).unwrap_or(0))
            }
            (_, _, Some((comm, tid))) if id(tid).is_some() => (comm, id(tid).unwrap_or(0)),
            _ => return,
        };
        // trace-cmd puts the instance's name first, and pads a task's, which has at most 15 bytes.
        let comm = comm
            .split_once(": ")
            .filter(|(_, rest)| comm.len() > 15 || rest.starts_with(' '))
            .map_or(comm, |(_, comm)| comm.trim_start());
        (self.comm, self.tid) = (Some(comm), tid);
    }
}

/// The value of `name=`, up to the next space.
pub fn field<'a>(fields: &'a str, name: &str) -> Option<&'a str> {
    let mut words = fields.split_whitespace();
    let value = words.find_map(|word| word.strip_prefix(name)?.strip_prefix('='))?;
    // Old kernels pad `(null)` to the width of a pointer.
    if value.is_empty() { words.next().filter(|word| !word.contains('=')) } else { Some(value) }
}

pub fn hex(word: &str) -> Option<u64> {
    match word {
        "(nil)" | "(null)" => Some(0),
        _ => u64::from_str_radix(word.trim_start_matches("0x"), 16).ok(),
    }
}

/// A place in code, as far as the text tells.
#[derive(Debug, Default, PartialEq)]
pub struct Location<'a> {
    pub address: u64,
    pub symbol: Option<&'a str>,
    pub module: Option<String>,
}

impl<'a> Location<'a> {
    /// `name+0x1/0x2 [module]`, `name (address)`, `name <address>`, or an address alone.
    pub fn of_kernel(text: &'a str) -> Location<'a> {
        let mut words = text.split_whitespace().take_while(|word| !word.contains('='));
        let first = words.next().unwrap_or_default();
        let mut location = match hex(first.trim_matches(['<', '>']))
            .filter(|_| first.len() >= 8 || first.starts_with("0x"))
        {
            Some(address) => Location { address, ..Location::default() },
            None => Location { symbol: first.split('+').next().filter(|name| !name.is_empty()), ..Location::default() },
        };
        for word in words {
            match word.strip_prefix('[') {
                Some(_) => location.module = module_name(word),
                None => location.address = hex(word.trim_matches(['(', ')', '<', '>'])).unwrap_or(location.address),
            }
        }
        location
    }

    /// perf's `address name+0x1 (file)`. The flag says whether it is in the kernel.
    pub fn of_perf(line: &'a str) -> Option<(Location<'a>, bool)> {
        let mut words = line.split_whitespace();
        let address = u64::from_str_radix(words.next()?, 16).ok()?;
        let symbol = words.next().filter(|word| !word.starts_with(['[', '('])).and_then(|word| word.split('+').next());
        let file = line.strip_suffix(')').and_then(|line| line.rsplit_once('(')).map(|(_, file)| file);
        if file.is_none() && (words.next().is_some() || address < 1 << 16) {
            return None;
        }
        let module = file.and_then(module_name);
        let in_kernel = address >> 62 == 3
            || module.is_some()
            || file.is_some_and(|file| file.starts_with("[kernel") || file.contains("vmlinux"));
        Some((Location { address, symbol, module }, in_kernel))
    }
}

/// A line about lost events: how many, if it says.
pub fn loss(line: &str) -> Option<Option<u64>> {
    let marker = line
        .split_once("CPU:")
        .and_then(|(_, rest)| rest.split_once('['))
        .map(|(_, marker)| marker)
        .filter(|marker| marker.contains("EVENTS"));
    let marker = marker.or_else(|| Some(line.split_once("PERF_RECORD_LOST lost")?.1))?;
    Some(marker.split_whitespace().find_map(|word| word.parse().ok()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heads_of_every_layout() {
        for (line, comm, tid, pid, cpu, context) in [
            ("Web Content-1-42 [003] d.s1. 1.5: kfree: x", "Web Content-1", 42, None, 3, Context::SoftIrq),
            ("a (b)-42 (   40) [003] 1.5: kfree: x", "a (b)", 42, Some(40), 3, Context::Task),
            ("<...>-42 (-------) [003] .... 1.500000: kfree: x", "<...>", 42, None, 3, Context::Task),
            ("pages:     work-42     3d.h..    1.5: kfree:     x", "work", 42, None, 3, Context::HardIrq),
            ("kworker/0:1-mm_    42 [003]    1.5: kfree: x", "kworker/0:1-mm_", 42, None, 3, Context::Task),
            ("9.9: a 7 40/42 1.5: 1 kfree: x", "9.9: a 7", 42, Some(40), 0, Context::Task),
        ] {
            let time = Some(1_500_000_000);
            assert_eq!(
                Head::parse(line),
                Some(Head { comm: Some(comm), tid, pid, cpu, context, time, event: "kfree", fields: "x" })
            );
        }
        assert_eq!(Head::parse("Subject: kmalloc: a leak?"), None);
    }
}
