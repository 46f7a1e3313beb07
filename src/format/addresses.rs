//! A chunk's frame numbers and pointers.
//!
//! Once memory is fragmented, the step from one address to the next is noise. But memory is freed
//! and reused in much the order in which it was taken, so the step between the places where
//! those addresses were last seen is small.

use super::wire::{Input, Output, fold, unfold};
use crate::model::{Event, Kind, Shape};

/// Each track has steps of its own.
const TRACKS: usize = 8;
const SEEN_BITS: u32 = 17;

#[inline]
fn track(shape: &Shape) -> u8 {
    match shape.kind {
        Kind::PageAlloc => (shape.migrate as u8).min(2),
        Kind::PageFree | Kind::PausedPageFree | Kind::Fallback => 3,
        Kind::SlabAlloc => 4,
        Kind::SlabFree | Kind::PausedSlabFree => 5,
        Kind::PageFailure | Kind::SlabFailure => 6,
    }
}

/// Where a track's steps start from.
#[derive(Clone, Copy, Default)]
struct Track {
    address: u64,
    place: u64,
}

/// Returns the column of repeats, and that of the addresses which repeat none.
pub fn encode<'a>(events: impl ExactSizeIterator<Item = &'a Event>) -> (Output, Output) {
    let (mut repeats, mut fresh, mut tracks) = (Output::default(), Output::default(), [Track::default(); TRACKS]);
    // The latest place of each hash. A collision only costs a repeat.
    let (mut seen, mut addresses) = (vec![0u16; 1 << SEEN_BITS], Vec::with_capacity(events.len()));
    for &Event { address, shape, .. } in events {
        let track = &mut tracks[usize::from(track(&shape))];
        let hash = address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SEEN_BITS);
        let place = std::mem::replace(&mut seen[hash as usize], addresses.len() as u16);
        if addresses.get(usize::from(place)) == Some(&address) {
            repeats.number(1 + fold(std::mem::replace(&mut track.place, place.into()), place.into()));
        } else {
            repeats.number(0u8);
            fresh.step(track.address, address);
        }
        track.address = address;
        addresses.push(address);
    }
    (repeats, fresh)
}

/// Replaces `addresses` with one for each of `shape_numbers`, which are places in `shapes`.
pub fn decode(
    mut repeats: Input,
    mut fresh: Input,
    shapes: &[Shape],
    shape_numbers: &[u16],
    addresses: &mut Vec<u64>,
) -> Option<()> {
    let (track_of, mut tracks): (Vec<u8>, _) = (shapes.iter().map(track).collect(), [Track::default(); TRACKS]);
    addresses.resize(shape_numbers.len(), 0);
    let addresses = &mut addresses[..shape_numbers.len()];
    for (index, &number) in shape_numbers.iter().enumerate() {
        let track = &mut tracks[usize::from(*track_of.get(usize::from(number))?) % TRACKS];
        track.address = match repeats.number()?.checked_sub(1) {
            Some(step) => {
                track.place = unfold(track.place, step);
                *addresses[..index].get(usize::try_from(track.place).ok()?)?
            }
            None => fresh.step(track.address)?,
        };
        addresses[index] = track.address;
    }
    Some(())
}
