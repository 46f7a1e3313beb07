//! A chunk of events, as columns that each compress well.
//!
//! Times and CPUs are in time order, so a reader never merges. Shapes, addresses and tasks are
//! grouped by CPU (a *lane*), where they repeat.

use super::definitions;
use super::wire::{Input, Output, Packer, Unpacker};
use crate::limits::EVENTS_PER_BYTE;
use crate::model::{Batch, Event, Kind, Role, Shape, Task};
use hashbrown::HashMap;

const TABLES: usize = 0;
const LANE_LOW: usize = 1;
const LANE_HIGH: usize = 2;
const TIME_LOW: usize = 3;
const TIME_HIGH: usize = 4;
const TIME_REST: usize = 5;
const SHAPE_LOW: usize = 6;
const SHAPE_HIGH: usize = 7;
const TASK_RUNS: usize = 8;
const ADDRESSES: usize = 9;
const COLUMNS: usize = 10;

/// In `TIME_HIGH`: the upper bits of this step are in `TIME_REST`.
const LONG_STEP: u8 = u8::MAX;
const COLUMN_BYTES: usize = 16 << 20;

/// An address is a step from the lane's last one of the same track.
const TRACKS: usize = 8;

#[inline]
fn track(shape: &Shape) -> usize {
    match shape.kind {
        Kind::PageAlloc => (shape.migrate as usize).min(2),
        Kind::PageFree | Kind::PausedPageFree | Kind::Fallback => 3,
        Kind::SlabAlloc => 4,
        Kind::SlabFree | Kind::PausedSlabFree => 5,
        Kind::PageFailure | Kind::SlabFailure => 6,
    }
}

#[derive(Default)]
struct LaneWriter {
    cpu: u16,
    shapes: Vec<u16>,
    addresses: Output,
    last: [u64; TRACKS],
    runs: Vec<(u16, u32)>,
}

/// Numbers distinct values as they first appear.
fn number_of<K: std::hash::Hash + Eq>(numbers: &mut HashMap<K, u16>, key: K) -> usize {
    let next = numbers.len() as u16;
    usize::from(*numbers.entry(key).or_insert(next))
}

pub fn encode(tasks: &[Task], events: &[Event], packer: &mut Packer) -> Output {
    let mut columns: [Output; COLUMNS] = Default::default();
    let (mut lane_numbers, mut shape_numbers) = (HashMap::new(), HashMap::new());
    let mut lanes: Vec<LaneWriter> = Vec::new();
    let mut shapes: Vec<(Shape, u32)> = Vec::new();
    let start = events.first().map_or(0, |event| event.time);
    let mut time = start;
    for event in events {
        let step = event.time.saturating_sub(time);
        time += step;
        columns[TIME_LOW].0.push(step as u8);
        columns[TIME_HIGH].0.push((step >> 8).min(u64::from(LONG_STEP)) as u8);
        if step >> 8 >= u64::from(LONG_STEP) {
            columns[TIME_REST].number(step >> 8);
        }

        let number = number_of(&mut lane_numbers, event.cpu);
        if number == lanes.len() {
            lanes.push(LaneWriter { cpu: event.cpu, ..LaneWriter::default() });
        }
        columns[LANE_LOW].0.push(number as u8);
        columns[LANE_HIGH].0.push((number >> 8) as u8);
        let lane = &mut lanes[number];

        let number = number_of(&mut shape_numbers, event.shape);
        if number == shapes.len() {
            shapes.push((event.shape, 0));
        }
        shapes[number].1 += 1;
        lane.shapes.push(number as u16);
        lane.addresses.step(std::mem::replace(&mut lane.last[track(&event.shape)], event.address), event.address);
        match lane.runs.last_mut() {
            Some((task, length)) if *task == event.task => *length += 1,
            _ => lane.runs.push((event.task, 1)),
        }
    }

    columns[TABLES].number(start);
    let ranks = write_shapes(&shapes, &mut columns[TABLES]);
    write_tasks(tasks, &mut columns[TABLES]);
    columns[TABLES].length(lanes.len());
    for lane in &mut lanes {
        write_lane(lane, &ranks, &mut columns);
    }
    let mut payload = Output::default();
    for column in &columns {
        packer.block(&column.0, &mut payload);
    }
    payload.0.resize(payload.0.len().max(events.len().div_ceil(EVENTS_PER_BYTE)), 0);
    payload
}

/// Returns each shape's place in the table. The 256 most used come first, so that the high bytes
/// of shape numbers are mostly zero; both parts are in site order, so that site ids are small steps.
fn write_shapes(shapes: &[(Shape, u32)], out: &mut Output) -> Vec<u16> {
    let mut order: Vec<usize> = (0..shapes.len()).collect();
    order.sort_by_key(|&number| std::cmp::Reverse(shapes[number].1));
    let (common, rare) = order.split_at_mut(shapes.len().min(256));
    [common, rare].into_iter().for_each(|part| part.sort_by_key(|&number| shapes[number].0.site));
    let mut ranks = vec![0; shapes.len()];
    let mut site = 0;
    out.length(shapes.len());
    for (rank, number) in order.into_iter().enumerate() {
        let shape = &shapes[number].0;
        ranks[number] = rank as u16;
        out.shape(shape);
        out.step(std::mem::replace(&mut site, shape.site.into()), shape.site.into());
    }
    ranks
}

fn write_tasks(tasks: &[Task], out: &mut Output) {
    let mut tid = 0;
    out.length(tasks.len());
    for task in tasks {
        out.step(tid, task.tid.into());
        tid = task.tid.into();
        out.step(tid, task.pid.into());
        out.number(task.parent);
        out.number(task.role as u8);
        out.text(Some(&task.comm));
        out.text(task.cgroup.as_deref());
    }
}

fn write_lane(lane: &mut LaneWriter, ranks: &[u16], columns: &mut [Output; COLUMNS]) {
    let ranked = lane.shapes.iter().map(|&number| ranks[usize::from(number)]);
    columns[SHAPE_LOW].0.extend(ranked.clone().map(|rank| rank as u8));
    columns[SHAPE_HIGH].0.extend(ranked.map(|rank| (rank >> 8) as u8));
    let (mut runs, mut previous) = (Output::default(), 0);
    for &(task, length) in &lane.runs {
        runs.step(std::mem::replace(&mut previous, task.into()), task.into());
        runs.number(length);
    }
    columns[TABLES].number(lane.cpu);
    for length in [lane.shapes.len(), runs.0.len(), lane.addresses.0.len()] {
        columns[TABLES].length(length);
    }
    columns[TASK_RUNS].0.append(&mut runs.0);
    columns[ADDRESSES].0.append(&mut lane.addresses.0);
}

struct LaneReader<'a> {
    cpu: u16,
    task: u16,
    run_left: u32,
    /// The lane's next place in the shape columns.
    next: usize,
    runs: Input<'a>,
    addresses: Input<'a>,
    last: [u64; TRACKS],
}

#[derive(Default)]
pub struct Decoder {
    columns: [Vec<u8>; COLUMNS],
}

impl Decoder {
    pub fn decode(
        &mut self,
        mut payload: Input,
        unpacker: &mut Unpacker,
        definitions: &mut definitions::Decoder,
        batch: &mut Batch,
    ) -> Option<()> {
        let most_events = Batch::CAPACITY.min(payload.0.len() * EVENTS_PER_BYTE);
        for column in &mut self.columns {
            unpacker.block(&mut payload, COLUMN_BYTES, column)?;
        }
        let columns = &self.columns;
        let count = Some(columns[TIME_LOW].len()).filter(|&count| count <= most_events)?;
        let [lane_low, lane_high, time_low, time_high, shape_low, shape_high] =
            [LANE_LOW, LANE_HIGH, TIME_LOW, TIME_HIGH, SHAPE_LOW, SHAPE_HIGH]
                .map(|column| columns[column].get(..count));
        let (lane_low, lane_high, time_low, time_high) = (lane_low?, lane_high?, time_low?, time_high?);
        let (shape_low, shape_high) = (shape_low?, shape_high?);

        let mut tables = Input(&columns[TABLES]);
        let mut time = tables.number()?;
        let shapes = read_shapes(&mut tables, definitions)?;
        read_tasks(&mut tables, &mut batch.tasks)?;
        let mut lanes = read_lanes(&mut tables, columns)?;
        let mut long_steps = Input(&columns[TIME_REST]);
        let wide = |low: u8, high: u8| usize::from(u16::from_le_bytes([low, high]));

        batch.events.reserve(count);
        for index in 0..count {
            let high = if time_high[index] == LONG_STEP { long_steps.number()? } else { time_high[index].into() };
            time = time.checked_add(high << 8 | u64::from(time_low[index]))?;
            let lane = lanes.get_mut(wide(lane_low[index], lane_high[index]))?;
            if lane.run_left == 0 {
                let task = u16::try_from(lane.runs.step(lane.task.into())?).ok();
                lane.task = task.filter(|&task| usize::from(task) < batch.tasks.len())?;
                lane.run_left = lane.runs.small().filter(|&length| length > 0)?;
            }
            lane.run_left -= 1;
            let &(shape, track) = shapes.get(wide(*shape_low.get(lane.next)?, *shape_high.get(lane.next)?))?;
            lane.next += 1;
            let last = &mut lane.last[usize::from(track) % TRACKS];
            *last = lane.addresses.step(*last)?;
            batch.events.push(Event { time, address: *last, shape, task: lane.task, cpu: lane.cpu });
        }
        Some(())
    }
}

fn table_length(tables: &mut Input) -> Option<usize> {
    tables.small().filter(|&length| length <= Batch::CAPACITY)
}

fn read_shapes(tables: &mut Input, definitions: &mut definitions::Decoder) -> Option<Vec<(Shape, u8)>> {
    let mut site = 0;
    let entry = |tables: &mut Input, site: &mut u64, definitions: &mut definitions::Decoder| {
        let shape = tables.shape()?;
        *site = tables.step(*site)?;
        Some((definitions.with_site(shape, u32::try_from(*site).ok()?), track(&shape) as u8))
    };
    (0..table_length(tables)?).map(|_| entry(tables, &mut site, definitions)).collect()
}

fn read_tasks(tables: &mut Input, tasks: &mut Vec<Task>) -> Option<()> {
    let mut tid = 0;
    for _ in 0..table_length(tables)? {
        tid = tables.step(tid)?;
        tasks.push(Task {
            tid: tid.try_into().ok()?,
            pid: tables.step(tid)?.try_into().ok()?,
            parent: tables.small()?,
            role: tables.one_of(&Role::ALL)?,
            comm: tables.text()??.into(),
            cgroup: tables.text()?.map(Into::into),
        });
    }
    Some(())
}

fn read_lanes<'a>(tables: &mut Input, columns: &'a [Vec<u8>; COLUMNS]) -> Option<Vec<LaneReader<'a>>> {
    let (mut runs, mut addresses, mut next) = (Input(&columns[TASK_RUNS]), Input(&columns[ADDRESSES]), 0);
    let mut lanes = Vec::new();
    for _ in 0..table_length(tables)? {
        let (cpu, events) = (tables.small()?, table_length(tables)?);
        let (runs, addresses) = (Input(runs.bytes(tables.small()?)?), Input(addresses.bytes(tables.small()?)?));
        lanes.push(LaneReader { cpu, task: 0, run_left: 0, next, runs, addresses, last: [0; TRACKS] });
        next += events;
    }
    Some(lanes)
}
