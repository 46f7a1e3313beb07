//! The rows of one table: groups, rolled up by some of their keys.

use super::numbering::{Numbering, put};
use super::{Allocation, Amount, GroupId, Moment, Observer, Release, Scene, Tally};
use crate::key::Key;
use crate::model::{Event, Layer, SiteId};
use crate::report::Value;

pub struct Rows {
    /// By layer.
    pub keys: [Vec<Key>; 2],
    rows: Numbering<(Layer, Vec<Value>)>,
    row_of_group: Vec<u32>,
    tallies: Vec<Tally>,
    /// A site of each row.
    examples: Vec<SiteId>,
    peak_numbers: [u64; 2],
}

pub struct Row<'a> {
    pub number: usize,
    pub values: &'a [Value],
    pub amount: Amount,
    pub tally: &'a Tally,
    pub example: SiteId,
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

    pub fn example(&self, row: usize) -> SiteId {
        self.examples[row]
    }

    pub fn amount(&self, row: usize, moment: Moment) -> Amount {
        self.tallies[row].at(moment, self.peak_numbers[self.rows.values[row].0 as usize])
    }

    /// Forgets the rows that none of `groups` belongs to.
    pub fn retain(&mut self, groups: &[GroupId]) {
        let kept: hashbrown::HashSet<usize> = groups.iter().map(|&group| self.row_of(group)).collect();
        self.rows
            .retain(|row| kept.contains(&(row as usize)))
            .iter()
            .for_each(|&row| self.tallies[row as usize] = Tally::default());
    }

    #[cfg(feature = "tui")]
    pub fn reset_own_peaks(&mut self) {
        self.tallies.iter_mut().for_each(|tally| tally.own_peak_bytes = tally.live.bytes);
    }

    /// The rows that hold something at `moment`: largest first, and ties in the order of their keys.
    pub fn ranked(&self, layer: Layer, moment: Moment) -> Vec<Row<'_>> {
        let row = |index: usize| {
            let (of, values) = &self.rows.values[index];
            let amount = self.amount(index, moment);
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
        for &group in &scene.groups.fresh {
            let layer = scene.groups.layer(group);
            let values = self.keys[layer as usize].iter().map(|&key| scene.groups.value(group, key)).collect();
            let (row, is_new) = self.rows.number((layer, values));
            put(&mut self.row_of_group, group, row);
            if is_new {
                put(&mut self.tallies, row, Tally::default());
                put(&mut self.examples, row, 0);
            }
            // Site 0 is a placeholder, so any other is a better example.
            if self.examples[row as usize] == 0 {
                self.examples[row as usize] = scene.groups.example(group);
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

impl Observer for Vec<Rows> {
    fn before_batch(&mut self, scene: &Scene) {
        self.iter_mut().for_each(|rows| rows.before_batch(scene));
    }

    #[inline(always)]
    fn born(&mut self, event: &Event, allocation: &Allocation) -> u64 {
        for rows in self {
            rows.born(event, allocation);
        }
        event.time
    }

    #[inline(always)]
    fn released(&mut self, event: &Event, release: &Release) {
        for rows in self {
            rows.released(event, release);
        }
    }
}
