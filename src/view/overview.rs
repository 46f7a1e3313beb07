//! `kmem report`: everything at once, in a size that does not grow with the recording.

use super::profile::{self, History, MOMENTS};
use super::{info, leaks, pageblocks, summary};
use crate::analysis::{Analysis, Moment, Query, Rows};
use crate::error::Result;
use crate::key::Key;
use crate::model::{Layer, Name, Replay};
use crate::report::{Audience, Column, Layout, Report, Section, Table, Unit, Value};
use hashbrown::HashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const SLICES: usize = 512;
const TABLE_ROWS: usize = 200;
const SUSPECTS: usize = 20;
const FLAME_NODES: usize = 12_000;
const MAP_CELLS: usize = 2_048;

pub fn report(input: &mut dyn Replay, query: &Query, more_keys: &[Key]) -> Result<Report> {
    let mut tables =
        vec![("Callers", vec![Key::Caller]), ("Processes", vec![Key::Comm]), ("Modules", vec![Key::Module])];
    tables.extend((!more_keys.is_empty()).then(|| ("By your keys", Key::union(more_keys, &[]))));
    let rows: Vec<Rows> = tables.iter().map(|(_, keys)| Rows::new([keys.clone(), keys.clone()])).collect();
    let mut watchers = (leaks::Watcher::new(&[]), (History::new(&[Key::Kind], SLICES), rows));
    let keys = Key::union(&watchers.0.rows.keys[0], &[&[Key::Comm], more_keys].concat());
    let analysis = Analysis::run(input, query, &keys, &mut watchers)?;
    let (mut suspects, (mut history, rows)) = watchers;
    let layers = analysis.layers()?;

    let mut report =
        suspects.conclude(&analysis, &leaks::Request { limit: Some(SUSPECTS), ..Default::default() })?.report;
    report.sections.retain(|section| section.audience == Audience::People);
    report.add(info::provenance(&analysis.recording), false);
    report.sections.extend(history.sections(&analysis, layers[0]));
    report.add(flame(&profile::table(&suspects.rows, layers[0])), false);
    for &layer in &layers {
        report.add(Section { title: layer.things().to_owned(), ..summary::seven_lines(&analysis, layer) }, false);
        for ((title, _), rows) in tables.iter().zip(&rows) {
            let title = if layer == Layer::Slab { format!("{title} (slab)") } else { (*title).to_owned() };
            report.add(Section::new(&["top"], title, Layout::Plain, leading_rows(profile::table(rows, layer))), false);
        }
    }
    if layers[0] == Layer::Page {
        report
            .sections
            .extend([Moment::Total, Moment::Live, Moment::Peak].map(|moment| summary::orders(&analysis, moment)));
        report.sections.extend(memory_map(&analysis, &rows[0]).into_iter().flatten());
    }
    Ok(report)
}

/// How much a row's bytes matter: its greatest share of any of the `wholes`.
fn importance(bytes: [u64; 3], wholes: [u64; 3]) -> Reverse<u128> {
    Reverse(
        bytes
            .iter()
            .zip(wholes)
            .map(|(&part, whole)| (u128::from(part) << 40) / u128::from(whole.max(1)))
            .max()
            .unwrap_or(0),
    )
}

fn bytes_of(table: &Table, row: &[Value]) -> [u64; 3] {
    MOMENTS.map(|(_, _, bytes)| table.cell(row, bytes.key).as_int())
}

fn add(sums: &mut [u64; 3], bytes: [u64; 3]) {
    sums.iter_mut().zip(bytes).for_each(|(sum, more)| *sum = sum.wrapping_add(more));
}

fn leading_rows(mut table: Table) -> Table {
    let (mut rows, mut wholes) = (std::mem::take(&mut table.rows), [0; 3]);
    rows.iter().for_each(|row| add(&mut wholes, bytes_of(&table, row)));
    rows.sort_by_cached_key(|row| importance(bytes_of(&table, row), wholes));
    Table { rows, ..table }.limited(TABLE_ROWS)
}

/// The tree of stacks, each node after its parent. A node that is left out still counts in its parent.
fn flame(stacks: &Table) -> Section {
    let mut nodes: Vec<(usize, Name, [u64; 3])> = vec![(0, "all".into(), [0; 3])];
    let mut children: HashMap<(usize, &Name), usize> = HashMap::new();
    for row in &stacks.rows {
        let (bytes, mut at) = (bytes_of(stacks, row), 0);
        add(&mut nodes[0].2, bytes);
        for name in stacks.cell(row, "stack").as_list().iter().rev() {
            at = *children.entry((at, name)).or_insert_with(|| {
                nodes.push((at, name.clone(), [0; 3]));
                nodes.len() - 1
            });
            add(&mut nodes[at].2, bytes);
        }
    }
    // A parent matters at least as much as its child, and was made first, so it stays ahead.
    let mut order: Vec<usize> = (0..nodes.len()).collect();
    order.sort_by_cached_key(|&node| importance(nodes[node].2, nodes[0].2));
    let place: HashMap<usize, u64> = order.iter().copied().zip(0..).collect();
    let columns = [
        Column::new("parent", "", Unit::Count),
        Column::new("name", "", Unit::Name),
        MOMENTS[0].2,
        MOMENTS[1].2,
        MOMENTS[2].2,
    ];
    let row = |&node: &usize| {
        let (parent, name, [total, live, peak]) = nodes[node].clone();
        vec![place[&parent].into(), name.into(), total.into(), live.into(), peak.into()]
    };
    let table = Table {
        omitted: order.len().saturating_sub(FLAME_NODES),
        ..Table::new(&columns, order.iter().take(FLAME_NODES).map(row))
    };
    Section::new(&["flame"], "", Layout::Plain, table)
}

#[derive(Default)]
struct Cell {
    live_bytes: u64,
    pinned_blocks: u64,
    /// Unmovable frames, by caller's row.
    holders: HashMap<usize, u64>,
}

/// The cells of physical memory that hold something live. A cell is as few pageblocks as will fit.
fn memory_map(analysis: &Analysis, callers: &Rows) -> Option<[Section; 2]> {
    let machine = Some(&analysis.recording.machine).filter(|machine| !machine.page_pointers)?;
    let (block_order, _) = pageblocks::order(machine);
    let mut blocks: HashMap<u64, u64> = HashMap::new();
    analysis.each_live(|held| {
        *blocks.entry(held.address >> block_order).or_default() +=
            if held.layer == Layer::Page { held.bytes } else { 0 }
    });
    let mut blocks: Vec<(u64, u64)> = blocks.into_iter().filter(|(_, bytes)| *bytes > 0).collect();
    blocks.sort_unstable();
    let shift = (0..64 - block_order)
        .find(|shift| blocks.chunk_by(|a, b| a.0 >> shift == b.0 >> shift).count() <= MAP_CELLS)?;
    let mut cells: BTreeMap<u64, Cell> = BTreeMap::new();
    blocks.iter().for_each(|(block, bytes)| cells.entry(block >> shift).or_default().live_bytes += bytes);
    let mut counted = hashbrown::HashSet::new();
    for ((block, row), frames) in pageblocks::pinned(analysis, block_order, |group| callers.row_of(group)) {
        let cell = cells.entry(block >> shift).or_default();
        cell.pinned_blocks += u64::from(counted.insert(block));
        *cell.holders.entry(row).or_default() += frames;
    }
    let row = |(number, cell): (&u64, &Cell)| {
        let holder = cell
            .holders
            .iter()
            .max_by_key(|(row, frames)| (**frames, Reverse(**row)))
            .map(|(row, _)| callers.values(*row)[0].clone());
        vec![
            (*number).into(),
            cell.live_bytes.into(),
            cell.pinned_blocks.into(),
            cell.holders.values().sum::<u64>().into(),
            holder.unwrap_or_default(),
        ]
    };
    let columns =
        ["cell", "live_bytes", "pinned", "unmovable_pages", "caller"].map(|key| Column::new(key, "", Unit::Name));
    let cell_bytes = (
        Column::new("cell_bytes", "", Unit::Bytes),
        machine.page_size.saturating_mul(1 << (block_order + shift)).into(),
    );
    let scale = Table::facts([cell_bytes, (Column::new("cell_pageblocks", "", Unit::Count), (1u64 << shift).into())]);
    Some([
        Section::new(&["map"], "", Layout::Plain, Table::new(&columns, cells.iter().map(row))),
        Section::new(&["map_scale"], "", Layout::Facts, scale),
    ])
}
