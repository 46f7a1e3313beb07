//! `kmem info`: what a recording holds, where it came from, and how far to trust it.

use super::{summary, trust};
use crate::analysis::{Analysis, Query};
use crate::error::Result;
use crate::model::{Layer, Name, Recording, Replay};
use crate::report::{Column, Layout, Report, Section, Table, Unit, Value};
use crate::units::{SECOND, utc};

/// What is known of the file, as opposed to its contents.
pub struct Origin {
    pub name: String,
    pub format: &'static str,
    pub bytes: Option<u64>,
}

pub fn analyse(input: &mut dyn Replay) -> Result<Analysis> {
    Analysis::run(input, &Query::default(), &[], &mut ())
}

pub fn report(analysis: &Analysis, origin: &Origin) -> Report {
    let recording = &analysis.recording;
    let mut report = Report::new(trust::assess(analysis, &Layer::ALL));
    let mut facts = vec![
        (Column::new("file", "File", Unit::Name), origin.name.as_str().into()),
        (Column::new("format", "Format", Unit::Name), origin.format.into()),
        (Column::new("file_bytes", "Size", Unit::Bytes), origin.bytes.into()),
    ];
    facts.extend(provenance(recording));
    facts.extend(contents(analysis));
    report.add(Section::new(&["info"], "", Layout::Facts, Table::facts(facts)), true);
    report.sections.extend(summary::audit(recording));
    report.sections.extend(zones(recording));
    report
}

pub fn provenance(recording: &Recording) -> Vec<(Column, Value)> {
    let machine = &recording.machine;
    let text = |key, title, text: &Option<String>| (Column::new(key, title, Unit::Name), text.as_deref().into());
    vec![
        text("recorder", "Recorded by", &Some(machine.recorder.clone())),
        text("command", "Command", &Some(machine.command.join(" ")).filter(|command| !command.is_empty())),
        text("date", "Date", &machine.start_unix_time.map(|nanos| utc(nanos / SECOND))),
        text("host", "Host", &machine.host),
        text("kernel", "Kernel", &machine.kernel),
        text("arch", "Architecture", &machine.arch),
        text("boot_id", "Boot", &machine.boot_id),
        (Column::new("cpus", "CPUs", Unit::Count), machine.cpus.into()),
        (Column::new("page_size", "Page size", Unit::Bytes), machine.page_size.into()),
        (Column::new("pageblock_order", "Pageblock order", Unit::Name), machine.pageblock_order.into()),
        text("clock", "Clock", &machine.clock),
        (Column::new("start_ns", "Start", Unit::Time), recording.start().into()),
        (Column::new("end_ns", "End", Unit::Time), recording.end().into()),
        (Column::new("duration_ns", "Duration", Unit::Duration), (recording.end() - recording.start()).into()),
    ]
}

fn contents(analysis: &Analysis) -> Vec<(Column, Value)> {
    let recording = &analysis.recording;
    let holds = recording.holds;
    let has_symbols = recording.catalog.frames.iter().any(|frame| frame.symbol.is_some());
    let kinds = [
        ("pages", holds.pages),
        ("slab", holds.slab),
        ("fallbacks", holds.fallbacks),
        ("stacks", holds.stacks),
        ("symbols", has_symbols),
        ("cgroups", holds.cgroups),
    ];
    let held: Vec<Name> = kinds.iter().filter(|(_, held)| *held).map(|(name, _)| (*name).into()).collect();
    let count = |key, title, count: u64| (Column::new(key, title, Unit::Count), count.into());
    let requests = |layer, line: usize| recording.has(layer).then(|| analysis.totals(layer).summary()[line].1.count);
    let optional = |key, title, count: Option<u64>| (Column::new(key, title, Unit::Count), count.into());
    vec![
        (Column::new("holds", "Holds", Unit::Name), Value::List(held.into())),
        count("events", "Events", recording.events),
        optional("page_allocs", "  page allocations", requests(Layer::Page, 0)),
        optional("page_frees", "  page frees", requests(Layer::Page, 1)),
        optional("slab_allocs", "  slab allocations", requests(Layer::Slab, 0)),
        optional("slab_frees", "  slab frees", requests(Layer::Slab, 1)),
        count("stacks", "Distinct stacks", recording.catalog.stacks.len().saturating_sub(1) as u64),
        optional("lost_events", "Lost events", (!recording.lost_uncounted).then_some(recording.lost)),
        (Column::new("complete", "Complete", Unit::Name), recording.complete.into()),
    ]
}

fn zones(recording: &Recording) -> Option<Section> {
    let machine = &recording.machine;
    let columns = [
        Column::new("node", "Node", Unit::Name),
        Column::new("zone", "Zone", Unit::Name),
        Column::new("start_pfn", "First PFN", Unit::Name),
        Column::new("bytes", "Spans", Unit::Bytes),
    ];
    let rows = machine.zones.iter().map(|zone| {
        let bytes = zone.frames.saturating_mul(machine.page_size);
        vec![zone.node.into(), zone.name.as_str().into(), zone.start_pfn.into(), bytes.into()]
    });
    (!machine.zones.is_empty())
        .then(|| Section::new(&["zones"], "Memory layout", Layout::Plain, Table::new(&columns, rows)))
}
