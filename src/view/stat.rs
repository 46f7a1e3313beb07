//! `kmem stat`: the totals, and who asked for them.

use super::summary::{self, BYTES, COUNT};
use super::trust;
use crate::analysis::{Allocation, Analysis, Moment, Observer, Query, Release, Row, Rows, Scene};
use crate::error::Result;
use crate::key::Key;
use crate::model::{Event, Layer, Source};
use crate::report::{Audience, Column, Layout, Report, Section, Table, Unit, Value, share};
use std::cmp::Ordering;

const PERF_PAGE_KEYS: [Key; 4] = [Key::Caller, Key::Order, Key::MigrateType, Key::Gfp];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Grouping {
    /// `perf kmem --caller`.
    Callers,
    /// `perf kmem --alloc`.
    Addresses,
    Keys(Vec<Key>),
}

/// Rows are always sorted largest first, as `perf kmem` sorts them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SortKey {
    Bytes,
    Count,
    Key(Key),
}

#[derive(Debug, Clone)]
pub struct TableRequest {
    pub grouping: Grouping,
    /// By layer.
    pub sort: [Vec<SortKey>; 2],
    pub limit: Option<usize>,
}

#[derive(Debug, Clone, Default)]
pub struct Request {
    pub query: Query,
    pub moment: Moment,
    pub tables: Vec<TableRequest>,
    /// The seven lines are the CSV.
    pub summary_first: bool,
}

impl Grouping {
    pub fn keys(&self, _layer: Layer) -> Vec<Key> {
        match self {
            Grouping::Callers => PERF_PAGE_KEYS.to_vec(),
            Grouping::Addresses => [&[Key::Address][..], &PERF_PAGE_KEYS].concat(),
            Grouping::Keys(keys) => keys.clone(),
        }
    }
}

/// One set of rows for each table.
struct Tables(Vec<Rows>);

impl Observer for Tables {
    fn before_batch(&mut self, scene: &Scene) {
        self.0.iter_mut().for_each(|rows| rows.before_batch(scene));
    }

    #[inline(always)]
    fn born(&mut self, event: &Event, allocation: &Allocation) -> u64 {
        self.0.iter_mut().fold(event.time, |_, rows| rows.born(event, allocation))
    }

    #[inline(always)]
    fn released(&mut self, event: &Event, release: &Release) {
        self.0.iter_mut().for_each(|rows| rows.released(event, release));
    }
}

pub fn report(source: &mut dyn Source, request: &Request) -> Result<Report> {
    let mut tables = Tables(request.tables.iter().map(|table| Rows::new(&table.grouping.keys(Layer::Page))).collect());
    let keys: Vec<Key> = tables.0.iter().flat_map(|rows| rows.keys.clone()).collect();
    let analysis = Analysis::run(source, &request.query, &keys, &mut tables)?;
    let mut report = Report::new(trust::assess(&analysis));
    let mut shown = Vec::new();
    let layer = Layer::Page;
    report.add(summary::page_facts(&analysis), false);
    for (index, (table, rows)) in request.tables.iter().zip(&tables.0).enumerate() {
        let mut ranked = rows.ranked(layer, request.moment);
        if rows.keys.iter().any(|key| key.needs_stacks()) {
            shown.extend(ranked.iter().map(|row| row.example));
        }
        ranked.sort_by(|a, b| compare(b, a, &table.sort[layer as usize], &rows.keys));
        // With both of perf's tables, the callers are the groups.
        let is_groups = index + 1 == request.tables.len();
        let section = group_section(&analysis, layer, request.moment, table, &ranked, is_groups);
        report.add(section, is_groups && !request.summary_first);
    }
    report.add(summary::seven_lines(&analysis, layer), request.summary_first);
    report.add(summary::orders(&analysis, request.moment), report.main_sections.is_empty());
    report.sections.extend(summary::audit(&analysis.recording).map(|audit| audit.only_for(Audience::Programs)));
    trust::explain_callers(&analysis, shown, &mut report.trust);
    Ok(report)
}

fn compare(a: &Row, b: &Row, order: &[SortKey], keys: &[Key]) -> Ordering {
    let by = |sort: &SortKey| match sort {
        SortKey::Bytes => a.amount.bytes.cmp(&b.amount.bytes),
        SortKey::Count => a.amount.count.cmp(&b.amount.count),
        SortKey::Key(key) => {
            keys.iter().position(|known| known == key).map_or(Ordering::Equal, |at| a.values[at].cmp(&b.values[at]))
        }
    };
    order.iter().map(by).find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
}

fn group_section(
    analysis: &Analysis,
    layer: Layer,
    moment: Moment,
    request: &TableRequest,
    ranked: &[Row],
    is_groups: bool,
) -> Section {
    let keys = request.grouping.keys(layer);
    let is_perfs = !matches!(request.grouping, Grouping::Keys(_));
    let whole = analysis.totals(layer).sum(moment).bytes;
    let mut columns: Vec<Column> = keys.iter().map(|key| key.column(layer)).collect();
    columns.extend([COUNT, BYTES, Column::new("share", "Share", Unit::Share).only_for(Audience::People)]);
    if is_perfs {
        columns.push(Column::new("gfp_bits", "", Unit::Name).only_for(Audience::People));
    }
    let cells = |row: &Row| {
        let mut cells: Vec<Value> = row.values.to_vec();
        cells.extend([row.amount.count.into(), row.amount.bytes.into(), share(row.amount.bytes, whole)]);
        if is_perfs {
            cells.push(analysis.groups.example(row.example, &analysis.recording).gfp_bits.into());
        }
        cells
    };
    let mut table = Table::new(&columns, ranked.iter().take(request.limit.unwrap_or(usize::MAX)).map(cells));
    table.omitted = ranked.len() - table.rows.len();
    let (perf_title, title) = match moment {
        Moment::Total => ("Total alloc (KB)", "Pages allocated"),
        Moment::Live => ("Live alloc (KB)", "Pages still live at the end"),
        Moment::Peak => ("Peak alloc (KB)", "Pages held at the peak"),
    };
    let path = [layer.name(), if is_groups { "groups" } else { "allocations" }];
    match is_perfs {
        true => Section::new(&path, perf_title, Layout::PageCallers, table),
        false => Section::new(&path, format!("{title}: {}", crate::units::size(whole)), Layout::Plain, table),
    }
}
