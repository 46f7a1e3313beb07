//! The sections that give an allocator's totals.

use crate::analysis::{Analysis, Moment};
use crate::model::{Layer, Recording};
use crate::report::{Audience, Column, Layout, Section, Table, Unit};

pub const COUNT: Column = Column::new("count", "Count", Unit::Count);
pub const BYTES: Column = Column::new("bytes", "Bytes", Unit::Bytes);

pub fn seven_lines(analysis: &Analysis, layer: Layer) -> Section {
    let lines = analysis.totals(layer).summary();
    let rows = lines.map(|(metric, amount)| vec![metric.into(), amount.count.into(), amount.bytes.into()]);
    let table = Table::new(&[Column::new("metric", "Metric", Unit::Name), COUNT, BYTES], rows);
    Section::new(&[layer.name(), "summary"], "SUMMARY (page allocator)", Layout::PageSummary, table)
}

pub fn orders(analysis: &Analysis, moment: Moment) -> Section {
    let totals = analysis.totals(Layer::Page);
    let highest = totals.orders(Moment::Total).map(|(order, ..)| order).max().unwrap_or(0);
    let columns = [
        Column::new("order", "Order", Unit::Name),
        Column::new("migratetype", "Migrate type", Unit::Name),
        COUNT,
        BYTES,
    ];
    let rows = totals.orders(moment);
    let rows = rows.map(|(order, migrate, amount)| {
        vec![order.into(), migrate.name().into(), amount.count.into(), amount.bytes.into()]
    });
    Section::new(&["page", "orders"], "", Layout::Orders { highest }, Table::new(&columns, rows))
}

pub fn page_facts(analysis: &Analysis) -> Section {
    let facts = [
        (Column::new("page_size", "Page size", Unit::Bytes), analysis.recording.machine.page_size.into()),
        (Column::new("peak_bytes", "Peak", Unit::Bytes), analysis.totals(Layer::Page).peak_bytes.into()),
    ];
    Section::new(&["page"], "", Layout::Facts, Table::facts(facts)).only_for(Audience::Programs)
}

/// The kernel's own count of pages, beside what was traced in the same time.
pub fn audit(recording: &Recording) -> Option<Section> {
    let audit = recording.audit?;
    let facts = [
        ("pgalloc", "Pages allocated", audit.pgalloc),
        ("traced_allocs", "  traced", audit.traced_allocs),
        ("pgfree", "Pages freed", audit.pgfree),
        ("traced_frees", "  traced", audit.traced_frees),
    ];
    let table = Table::facts(facts.map(|(key, title, pages)| (Column::new(key, title, Unit::Count), pages.into())));
    Some(Section::new(&["vmstat"], "Check against /proc/vmstat", Layout::Facts, table))
}
