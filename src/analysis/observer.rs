//! What the ledger tells a view. Views are type parameters, so these calls are inlined.

use super::{Amount, GroupId, Groups};
use crate::error::Result;
use crate::model::{Event, Layer, MigrateType, Recording, Task};

/// What the ids in a batch's events mean.
pub struct Scene<'a> {
    pub recording: &'a Recording,
    pub groups: &'a Groups,
    pub tasks: &'a [Task],
    /// All of the batch's, inside the time window or not.
    pub events: &'a [Event],
    /// The start of what is analysed, and how far it has been read.
    pub span: (u64, u64),
}

/// A request for memory. In a sampled recording, its amount is scaled up.
#[derive(Debug, Clone, Copy)]
pub struct Allocation {
    pub layer: Layer,
    pub group: GroupId,
    pub amount: Amount,
    /// More memory of its layer is live now than ever before.
    pub sets_peak: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// Every part was seen freed.
    Freed,
    /// Some part was allocated again with no free seen.
    Missed,
}

/// An allocation gives up some or all of its memory.
#[derive(Debug, Clone, Copy)]
pub struct Release {
    pub layer: Layer,
    pub group: GroupId,
    /// What the observer returned when the allocation was born.
    pub stamp: u64,
    /// The original order.
    pub order: u8,
    pub migrate: MigrateType,
    /// Its count is zero unless the allocation has ended.
    pub amount: Amount,
    /// This part was not freed, but allocated again.
    pub superseded: bool,
    /// Set when nothing is left.
    pub fate: Option<Fate>,
    /// A slab object was freed on another CPU than it was allocated on.
    pub crossed_cpus: bool,
}

/// A free event, after the releases that it caused.
#[derive(Debug, Clone, Copy)]
pub struct Free {
    pub layer: Layer,
    /// How many events this one stands for.
    pub count: u64,
    pub matched: bool,
    pub unowned_bytes: u64,
}

#[allow(unused_variables)]
pub trait Observer {
    /// All groups and sites of the batch exist by now.
    fn before_batch(&mut self, scene: &Scene) {}

    /// The calls that follow are about the event at this place in the scene.
    #[inline]
    fn next_event(&mut self, index: usize) {}

    /// Returns a stamp for the ledger to keep with the allocation.
    #[inline]
    fn born(&mut self, event: &Event, allocation: &Allocation) -> u64 {
        event.time
    }

    #[inline]
    fn released(&mut self, event: &Event, release: &Release) {}

    #[inline]
    fn freed(&mut self, event: &Event, free: &Free) {}

    #[inline]
    fn failed(&mut self, event: &Event, request: &Allocation) {}

    #[inline]
    fn fell_back(&mut self, event: &Event, group: GroupId) {}

    fn after_batch(&mut self, scene: &Scene) -> Result<()> {
        Ok(())
    }
}

impl Observer for () {}

/// Several tallies at once. Only what tallies use is passed on, and stamps are times.
impl<A: Observer, B: Observer> Observer for (A, B) {
    fn before_batch(&mut self, scene: &Scene) {
        self.0.before_batch(scene);
        self.1.before_batch(scene);
    }

    #[inline(always)]
    fn born(&mut self, event: &Event, allocation: &Allocation) -> u64 {
        self.0.born(event, allocation);
        self.1.born(event, allocation)
    }

    #[inline(always)]
    fn released(&mut self, event: &Event, release: &Release) {
        self.0.released(event, release);
        self.1.released(event, release);
    }

    fn failed(&mut self, event: &Event, request: &Allocation) {
        self.0.failed(event, request);
        self.1.failed(event, request);
    }
}
