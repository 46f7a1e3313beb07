//! Some kernels trace a large `kmalloc` twice, first with a call site inside the allocator.

use super::Sample;
use crate::model::{Kind, Layer, Shape};
use hashbrown::HashMap;

/// No page size has `kmalloc` caches that end below this.
const LARGEST_SMALL_OBJECT: u32 = 8192;

#[inline]
pub fn is_large(shape: &Shape) -> bool {
    shape.slab_bytes > LARGEST_SMALL_OBJECT && shape.kind == Kind::SlabAlloc
}

/// Drops each large allocation that its task's next slab event repeats. `samples` are in time
/// order. Returns the times of those whose task has had no slab event since.
pub fn drop_first_firings(samples: &mut Vec<Sample>) -> Vec<u64> {
    let (mut open, mut by_pointer) = (HashMap::<u32, usize>::new(), HashMap::<u64, u32>::new());
    let mut dropped = vec![false; samples.len()];
    for (index, sample) in samples.iter().enumerate().filter(|(_, sample)| sample.shape.kind.layer() == Layer::Slab) {
        if !open.is_empty() {
            if let Some(earlier) = open.remove(&sample.tid) {
                let first = &samples[earlier];
                dropped[earlier] = is_large(&sample.shape)
                    && (first.address, first.shape.slab_bytes) == (sample.address, sample.shape.slab_bytes);
            }
            // Once another task has freed it, the same pointer again is a new allocation.
            if let Some(tid) = by_pointer.remove(&sample.address)
                && open.get(&tid).is_some_and(|&earlier| samples[earlier].address == sample.address)
            {
                open.remove(&tid);
            }
        }
        if is_large(&sample.shape) {
            open.insert(sample.tid, index);
            by_pointer.insert(sample.address, sample.tid);
        }
    }
    let times = open.values().map(|&index| samples[index].time).collect();
    let mut dropped = dropped.into_iter();
    samples.retain(|_| dropped.next() == Some(false));
    times
}
