//! Gives each distinct frame, stack and site one id.

use super::{Catalog, Frame, FrameId, Name, Shape, Site, StackId};
use hashbrown::{HashMap, HashSet};
use std::hash::Hash;
use xxhash_rust::xxh3::Xxh3Default;

/// The producer's half of a catalog. It remembers 128-bit digests instead of the definitions,
/// which it hands on, so a recorder holds a few bytes for each.
pub struct Interner {
    names: HashSet<Name>,
    frames: HashMap<[u64; 2], u32>,
    stacks: HashMap<[u64; 2], u32>,
    sites: HashMap<[u64; 2], u32>,
    fresh: Catalog,
}

impl Default for Interner {
    fn default() -> Self {
        let mut interner = Interner {
            names: HashSet::new(),
            frames: HashMap::new(),
            stacks: HashMap::new(),
            sites: HashMap::new(),
            fresh: Catalog::default(),
        };
        interner.stack(&[]);
        interner.site(Site::default());
        interner
    }
}

impl Interner {
    pub fn name(&mut self, text: &str) -> Name {
        self.names.get_or_insert_with(text, |text| text.into()).clone()
    }

    pub fn frame(&mut self, frame: Frame) -> FrameId {
        intern(&mut self.frames, &mut self.fresh.frames, frame)
    }

    pub fn stack(&mut self, frames: &[FrameId]) -> StackId {
        intern(&mut self.stacks, &mut self.fresh.stacks, frames.into())
    }

    /// Returns the shape for the site's events.
    pub fn site(&mut self, mut site: Site) -> Shape {
        site.shape.site = 0;
        let shape = site.shape;
        Shape { site: intern(&mut self.sites, &mut self.fresh.sites, site), ..shape }
    }

    /// Moves the definitions made since the last call to the end of `into`.
    pub fn hand_over(&mut self, into: &mut Catalog) {
        into.append(&mut self.fresh);
    }
}

fn intern<T: Hash>(ids: &mut HashMap<[u64; 2], u32>, fresh: &mut Vec<T>, value: T) -> u32 {
    let mut hasher = Xxh3Default::new();
    value.hash(&mut hasher);
    let digest = hasher.digest128();
    let next = ids.len() as u32;
    *ids.entry([digest as u64, (digest >> 64) as u64]).or_insert_with(|| {
        fresh.push(value);
        next
    })
}
