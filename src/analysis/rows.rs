//! The rows of one table: groups, rolled up by some of their keys.

use super::{Allocation, Amount, GroupId, Moment, Numbering, Observer, Release, Scene, Tally};
use crate::key::Key;
use crate::model::{Event, Layer};
use crate::report::Value;

pub struct Rows {
    /// By layer.
    pub keys: [Vec<Key>; 2],
    rows: Numbering<(Layer, Vec<Value>)>,
    row_of_group: Vec<u32>,
    tallies: Vec<Tally>,
    /// The first group of each row.
    examples: Vec<GroupId>,
    peak_numbers: [u64; 2],
}

pub struct Row<'a> {
    pub number: usize,
    pub values: &'a [Value],
    pub amount: Amount,
    pub tally: &'a Tally,
    pub example: GroupId,
}

impl Rows {
    pub fn new(keys: [Vec<Key>; 2]) -> Rows {
        Rows {
            keys,
            rows: Numbering::default(),
            row_of_group: Vec::new(),
            tallies: Vec::new(),
            examples: Vec::new(),
            peak_numbers: [0; 2],
        }
    }

    pub fn count(&self) -> usize {
        self.tallies.len()
    }

    #[inline(always)]
    pub fn row_of(&self, group: GroupId) -> usize {
        self.row_of_group[group as usize] as usize
    }

    pub fn values(&self, row: usize) -> &[Value] {
        &self.rows.values[row].1
    }

    pub fn example(&self, row: usize) -> GroupId {
        self.examples[row]
    }

    /// The rows that hold something at `moment`: largest first, and ties in the order of their keys.
    pub fn ranked(&self, layer: Layer, moment: Moment) -> Vec<Row<'_>> {
        let row = |index: usize| {
            let (of, values) = &self.rows.values[index];
            let amount = self.tallies[index].at(moment, self.peak_numbers[layer as usize]);
            (*of == layer && amount.count > 0).then(|| Row {
                number: index,
                values,
                amount,
                tally: &self.tallies[index],
                example: self.examples[index],
            })
        };
        let mut rows: Vec<Row> = (0..self.tallies.len()).filter_map(row).collect();
        rows.sort_by(|a, b| {
            (b.amount.bytes, b.amount.count, a.values).cmp(&(a.amount.bytes, a.amount.count, b.values))
        });
        rows
    }
}

impl Observer for Rows {
    fn before_batch(&mut self, scene: &Scene) {
        for group in self.row_of_group.len() as GroupId..scene.groups.count() as GroupId {
            let layer = scene.groups.layer(group);
            let values = self.keys[layer as usize].iter().map(|&key| scene.groups.value(group, key)).collect();
            let row = self.rows.number((layer, values));
            self.row_of_group.push(row);
            if row as usize == self.tallies.len() {
                self.tallies.push(Tally::default());
                self.examples.push(group);
            }
        }
    }

    #[inline(always)]
    fn born(&mut self, event: &Event, allocation: &Allocation) -> u64 {
        let peak_number = &mut self.peak_numbers[allocation.layer as usize];
        self.tallies[self.row_of_group[allocation.group as usize] as usize].add(allocation.amount, *peak_number);
        *peak_number += u64::from(allocation.sets_peak);
        event.time
    }

    #[inline(always)]
    fn released(&mut self, _: &Event, release: &Release) {
        let peak_number = self.peak_numbers[release.layer as usize];
        let tally = &mut self.tallies[self.row_of_group[release.group as usize] as usize];
        tally.remove(release.amount, peak_number);
        tally.crossed_cpus += u64::from(release.crossed_cpus);
    }
}
