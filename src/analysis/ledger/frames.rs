//! Who owns each page frame. Memory follows the live frames: 12 bytes each, and far less in large
//! blocks.

use crate::analysis::GroupId;
use crate::model::MigrateType;
use hashbrown::HashMap;

const LEAF_SHIFT: u32 = 6;
const LEAF_FRAMES: u64 = 1 << LEAF_SHIFT;
const RECENT_LEAVES: usize = 1 << 15;

/// In a leaf's slot or in the directory: the rest is an index into `blocks`.
const BLOCK: u32 = 1 << 31;
const MIGRATE_SHIFT: u32 = 28;

/// An allocation, as far as the ledger remembers it.
#[derive(Debug, Clone, Copy)]
pub struct Owner {
    /// Below 2^28.
    pub group: GroupId,
    pub stamp: u64,
    pub order: u8,
    pub migrate: MigrateType,
}

/// A run of frames that one allocation has just lost.
#[derive(Debug, Clone, Copy)]
pub struct Taken {
    pub owner: Owner,
    pub frames: u64,
    pub is_last: bool,
    /// Some of its frames, these or earlier ones, were allocated again with no free seen.
    pub was_superseded: bool,
}

/// An allocation of order 0 lives in its frame's slot. Any other is a block that slots point to.
type Leaf = [Slot; LEAF_FRAMES as usize];

/// Packed, so that an event touches one cache line.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub struct Slot {
    /// `EMPTY`, a block, or a group and a migrate type.
    holder: u32,
    stamp: u64,
}

const EMPTY: u32 = BLOCK - 1;

struct Block {
    owner: Owner,
    frames_left: u32,
    was_superseded: bool,
}

pub struct Frames {
    /// Spares most look-ups in the directory: one more than a key, and its leaf.
    recent: Box<[(u64, u32); RECENT_LEAVES]>,
    /// By frame number over 64: a leaf, or a block that owns all 64 frames.
    directory: HashMap<u64, u32>,
    leaves: Vec<Leaf>,
    spare_leaves: Vec<u32>,
    blocks: Vec<Block>,
    spare_blocks: Vec<u32>,
    /// Empty leaves are collected when there are this many leaves and none is spare.
    next_sweep: usize,
    /// How many directory entries have been visited for ranges of frames.
    pub steps: u64,
}

/// The slots of the leaf `key` that lie in `first..=last`.
fn within(key: u64, first: u64, last: u64) -> std::ops::Range<usize> {
    let base = key << LEAF_SHIFT;
    (first.max(base) - base) as usize..(last.min(base + (LEAF_FRAMES - 1)) - base) as usize + 1
}

impl Slot {
    /// For a slot that is neither empty nor a block's.
    #[inline(always)]
    fn owner(self) -> Owner {
        let migrate = MigrateType::ALL[((self.holder >> MIGRATE_SHIFT) as usize).min(MigrateType::ALL.len() - 1)];
        Owner { group: self.holder & ((1 << MIGRATE_SHIFT) - 1), stamp: self.stamp, order: 0, migrate }
    }

    #[inline(always)]
    pub fn take(&mut self) -> Option<Owner> {
        let owner = (self.holder != EMPTY).then(|| self.owner());
        self.holder = EMPTY;
        owner
    }

    /// `owner` has order 0.
    #[inline(always)]
    pub fn give(&mut self, owner: Owner) {
        *self = Slot { holder: owner.group | (owner.migrate as u32) << MIGRATE_SHIFT, stamp: owner.stamp };
    }
}

impl Frames {
    pub fn new() -> Frames {
        Frames {
            recent: vec![(0, 0); RECENT_LEAVES].try_into().expect("the same length"),
            directory: HashMap::new(),
            leaves: Vec::new(),
            spare_leaves: Vec::new(),
            blocks: Vec::new(),
            spare_blocks: Vec::new(),
            next_sweep: 0,
            steps: 0,
        }
    }

    /// The slot of one frame, unless the frame is part of a block. This is the path of most events.
    #[inline(always)]
    pub fn slot(&mut self, frame: u64, create: bool) -> Option<&mut Slot> {
        let key = frame >> LEAF_SHIFT;
        let recent = self.recent[key as usize % RECENT_LEAVES];
        let index = if recent.0 == key + 1 { recent.1 } else { self.find_leaf(key, create)? };
        Some(&mut self.leaves[index as usize][(frame % LEAF_FRAMES) as usize]).filter(|slot| slot.holder & BLOCK == 0)
    }

    /// Brings the slots of these frames into the processor's cache.
    #[inline(always)]
    pub fn warm(&self, frames: impl Iterator<Item = u64>) {
        let holder = |frame: u64| {
            let key = frame >> LEAF_SHIFT;
            let recent = self.recent[key as usize % RECENT_LEAVES];
            let leaf = self.leaves.get(recent.1 as usize);
            leaf.map_or(0, |leaf| leaf[(frame % LEAF_FRAMES) as usize].holder)
        };
        std::hint::black_box(frames.fold(0, |any, frame| any | holder(frame)));
    }

    #[inline(never)]
    fn find_leaf(&mut self, key: u64, create: bool) -> Option<u32> {
        let entry = self.directory.get(&key).copied().or_else(|| create.then(|| self.new_leaf(key, None)));
        let index = entry.filter(|entry| entry & BLOCK == 0)?;
        self.recent[key as usize % RECENT_LEAVES] = (key + 1, index);
        Some(index)
    }

    /// Takes `count` frames from `first` away from their owners.
    pub fn take(&mut self, first: u64, count: u64, superseded: bool, report: &mut impl FnMut(Taken)) {
        let last = first + (count - 1);
        self.steps += (count >> LEAF_SHIFT).min(self.directory.len() as u64);
        // The block whose frames are being passed, and how many so far.
        let mut run = (0, 0);
        for key in self.keys_between(first >> LEAF_SHIFT, last >> LEAF_SHIFT) {
            let Some(mut entry) = self.directory.get(&key).copied() else { continue };
            let places = within(key, first, last);
            if entry & BLOCK != 0 && places.len() == LEAF_FRAMES as usize {
                self.directory.remove(&key);
                self.extend_run(&mut run, (entry, LEAF_FRAMES), superseded, report);
                continue;
            } else if entry & BLOCK != 0 {
                entry = self.new_leaf(key, Some(entry));
            }
            for place in places {
                let slot = self.leaves[entry as usize][place];
                self.leaves[entry as usize][place].holder = EMPTY;
                match slot.holder {
                    EMPTY => {}
                    block if block & BLOCK != 0 => self.extend_run(&mut run, (block, 1), superseded, report),
                    _ => report(Taken { owner: slot.owner(), frames: 1, is_last: true, was_superseded: superseded }),
                }
            }
        }
        self.extend_run(&mut run, (0, 0), superseded, report);
    }

    /// Visits each owned run of frames: its first, its length and its owner.
    pub fn each(&self, mut visit: impl FnMut(u64, u64, Owner)) {
        let block = |slot: u32| self.blocks[(slot ^ BLOCK) as usize].owner;
        for (&key, &entry) in &self.directory {
            if entry & BLOCK != 0 {
                visit(key << LEAF_SHIFT, LEAF_FRAMES, block(entry));
                continue;
            }
            for (place, slot) in (0..).zip(self.leaves[entry as usize]).filter(|(_, slot)| slot.holder != EMPTY) {
                visit(
                    key << LEAF_SHIFT | place,
                    1,
                    if slot.holder & BLOCK != 0 { block(slot.holder) } else { slot.owner() },
                );
            }
        }
    }

    /// A huge range costs no more than the directory is long.
    fn keys_between(&self, first: u64, last: u64) -> impl Iterator<Item = u64> + use<> {
        let (mut present, mut all) = (Vec::new(), first..last + 1);
        if last - first > 64 && last - first > self.directory.len() as u64 {
            present.extend(self.directory.keys().filter(|key| all.contains(key)));
            present.sort_unstable();
            all = 0..0;
        }
        all.chain(present)
    }

    fn extend_run(&mut self, run: &mut (u32, u64), next: (u32, u64), superseded: bool, report: &mut impl FnMut(Taken)) {
        if run.0 == next.0 {
            return run.1 += next.1;
        }
        let (slot, frames) = std::mem::replace(run, next);
        if frames > 0 {
            let block = &mut self.blocks[(slot ^ BLOCK) as usize];
            block.frames_left -= frames as u32;
            block.was_superseded |= superseded;
            if block.frames_left == 0 {
                self.spare_blocks.push(slot ^ BLOCK);
            }
            report(Taken {
                owner: block.owner,
                frames,
                is_last: block.frames_left == 0,
                was_superseded: block.was_superseded,
            });
        }
    }

    /// Gives `count` frames from `first`, which must have no owner, to `owner`.
    pub fn give(&mut self, first: u64, count: u64, owner: Owner) {
        if owner.order == 0
            && let Some(slot) = self.slot(first, true)
        {
            return slot.give(owner);
        }
        let last = first + (count - 1);
        self.steps += count >> LEAF_SHIFT;
        let block = Block { owner, frames_left: (last - first + 1) as u32, was_superseded: false };
        let slot = BLOCK | store(&mut self.blocks, &mut self.spare_blocks, block);
        for key in first >> LEAF_SHIFT..=last >> LEAF_SHIFT {
            let places = within(key, first, last);
            if places.len() == LEAF_FRAMES as usize {
                self.spare_leaves.extend(self.directory.insert(key, slot));
                self.recent[key as usize % RECENT_LEAVES] = (0, 0);
            } else {
                self.leaf(key)[places].fill(Slot { holder: slot, stamp: 0 });
            }
        }
    }

    fn leaf(&mut self, key: u64) -> &mut Leaf {
        let index = self.directory.get(&key).copied().unwrap_or_else(|| self.new_leaf(key, None));
        &mut self.leaves[index as usize]
    }

    /// Makes the leaf for `key`: empty, or all owned by the block in `slot`.
    #[inline(never)]
    fn new_leaf(&mut self, key: u64, slot: Option<u32>) -> u32 {
        if self.spare_leaves.is_empty() && self.leaves.len() >= self.next_sweep {
            let is_empty = |_: &u64, entry: &mut u32| {
                *entry & BLOCK == 0 && self.leaves[*entry as usize].iter().all(|slot| slot.holder == EMPTY)
            };
            self.spare_leaves.extend(self.directory.extract_if(is_empty).map(|(_, index)| index));
            self.recent.fill((0, 0));
            // Sweeping again is worth it only after work in proportion to the directory.
            let in_use = self.leaves.len() - self.spare_leaves.len();
            self.next_sweep = in_use + self.directory.len() / 2 + 8192;
        }
        let index = self.spare_leaves.pop().unwrap_or_else(|| {
            self.leaves.push([Slot { holder: EMPTY, stamp: 0 }; _]);
            self.leaves.len() as u32 - 1
        });
        if let Some(holder) = slot {
            self.leaves[index as usize].fill(Slot { holder, stamp: 0 });
        }
        self.directory.insert(key, index);
        index
    }
}

fn store<T>(items: &mut Vec<T>, spare: &mut Vec<u32>, item: T) -> u32 {
    match spare.pop() {
        Some(index) => {
            items[index as usize] = item;
            index
        }
        None => {
            items.push(item);
            items.len() as u32 - 1
        }
    }
}
