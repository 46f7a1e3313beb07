//! A first reading, for what only later events can tell.

use super::{Allocation, Analysis, Observer, Query, Release, Scene};
use crate::error::Result;
use crate::key::Key;
use crate::model::{Event, Layer, Name, Replay, SiteId};
use hashbrown::HashMap;

/// Empty unless the query needs it.
#[derive(Default)]
pub struct Findings {
    /// Up to Linux 6.12 an allocation from a cache does not name it, but the object's free does.
    pub cache_names: HashMap<SiteId, Name>,
}

pub fn survey(input: &mut dyn Replay, keys: &[Key]) -> Result<Findings> {
    let mut caches = CacheSurvey::default();
    if keys.contains(&Key::Cache) {
        Analysis::read(&mut *input.open(true)?, &Query::default(), &[], Findings::default(), &mut caches)?;
    }
    Ok(Findings { cache_names: caches.names })
}

#[derive(Default)]
struct CacheSurvey {
    /// The site of each allocation, and that of its free.
    pairs: Vec<(SiteId, SiteId)>,
    names: HashMap<SiteId, Name>,
}

impl Observer for CacheSurvey {
    fn born(&mut self, event: &Event, _: &Allocation) -> u64 {
        event.shape.site.into()
    }

    fn released(&mut self, event: &Event, release: &Release) {
        if release.layer == Layer::Slab && !release.superseded {
            self.pairs.push((release.stamp as SiteId, event.shape.site));
        }
    }

    fn after_batch(&mut self, scene: &Scene) -> Result<()> {
        for (allocated, freed) in self.pairs.drain(..) {
            if let Some(name) = &scene.recording.catalog.sites[freed as usize].cache {
                self.names.entry(allocated).or_insert_with(|| name.clone());
            }
        }
        Ok(())
    }
}
