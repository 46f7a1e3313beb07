//! One allocator's summary and order table.

use super::{Amount, Fate, Free, Moment, Release, Tally};
use crate::limits;
use crate::model::{MigrateType, Shape};

const ORDERS: usize = limits::ORDER as usize + 1;

#[derive(Debug, Clone, Default)]
pub struct Totals {
    /// By order and migrate type. Slab objects are all in the first cell.
    cells: [[Tally; MigrateType::ALL.len()]; ORDERS],
    live_bytes: u64,
    pub peak_bytes: u64,
    pub peak_time: u64,
    /// How many times the peak has risen.
    pub peak_number: u64,
    free_events: u64,
    free_only: Amount,
    pub failures: Amount,
    pub missed: Amount,
}

impl Totals {
    /// Returns whether the allocation sets a new peak.
    #[inline(always)]
    pub(super) fn born(&mut self, shape: &Shape, time: u64, amount: Amount) -> bool {
        self.cells[usize::from(shape.order)][shape.migrate as usize].add(amount, self.peak_number);
        self.live_bytes = self.live_bytes.wrapping_add(amount.bytes);
        let sets_peak = self.live_bytes > self.peak_bytes;
        if sets_peak {
            (self.peak_bytes, self.peak_time) = (self.live_bytes, time);
            self.peak_number += 1;
        }
        sets_peak
    }

    #[inline(always)]
    pub(super) fn released(&mut self, release: &Release) {
        self.cells[usize::from(release.order)][release.migrate as usize].remove(release.amount, self.peak_number);
        self.live_bytes = self.live_bytes.wrapping_sub(release.amount.bytes);
        if release.superseded || release.fate == Some(Fate::Missed) {
            let bytes = if release.superseded { release.amount.bytes } else { 0 };
            self.missed += Amount { bytes, requested: 0, ..release.amount };
        }
    }

    #[inline(always)]
    pub(super) fn freed(&mut self, free: &Free) {
        self.free_events += free.count;
        if !free.matched || free.unowned_bytes > 0 {
            self.free_only +=
                Amount { count: free.count * u64::from(!free.matched), bytes: free.unowned_bytes, requested: 0 };
        }
    }

    /// The cells that are not empty at `moment`, by order and then migrate type.
    pub fn orders(&self, moment: Moment) -> impl Iterator<Item = (u8, MigrateType, Amount)> {
        let cells = (0..ORDERS).flat_map(|order| MigrateType::ALL.map(|migrate| (order, migrate)));
        cells
            .map(move |(order, migrate)| {
                (order as u8, migrate, self.cells[order][migrate as usize].at(moment, self.peak_number))
            })
            .filter(|(_, _, amount)| amount.count > 0)
    }

    /// Successful allocations.
    pub fn sum(&self, moment: Moment) -> Amount {
        let mut sum = Amount::default();
        self.orders(moment).for_each(|(_, _, amount)| sum += amount);
        sum
    }

    /// The seven lines of `docs/counting.md`, under their keys.
    pub fn summary(&self) -> [(&'static str, Amount); 7] {
        let (mut allocs, live) = (self.sum(Moment::Total), self.sum(Moment::Live));
        let mut freed = allocs;
        freed -= live;
        freed -= self.missed;
        allocs += self.failures;
        let frees =
            Amount { count: self.free_events, bytes: freed.bytes.wrapping_add(self.free_only.bytes), requested: 0 };
        [
            ("allocs", allocs),
            ("frees", frees),
            ("alloc_freed", freed),
            ("alloc_only", live),
            ("free_only", self.free_only),
            ("failures", self.failures),
            ("missed_frees", self.missed),
        ]
    }
}
