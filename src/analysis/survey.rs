//! A first reading, for what only later events can tell.

use super::{Allocation, Analysis, Observer, Query, Release, Scene, Slots};
use crate::error::Result;
use crate::key::Key;
use crate::model::{Event, FrameId, Layer, Name, Replay, Site, SiteId};
use hashbrown::HashMap;

/// Empty unless the query needs it.
#[derive(Default)]
pub struct Findings {
    /// Up to Linux 6.12 an allocation from a cache does not name it, but the object's free does.
    cache_names: HashMap<(Option<FrameId>, u32), Name>,
    /// A bit for each allocation, in their order, that passes `--older-than`.
    old_enough: Vec<u64>,
}

impl Findings {
    pub fn cache_of(&self, site: &Site) -> Option<&Name> {
        self.cache_names.get(&(site.call_site, site.shape.slab_bytes))
    }

    #[inline]
    pub fn is_old_enough(&self, number: u64) -> bool {
        self.old_enough.get((number / 64) as usize).is_some_and(|word| word >> (number % 64) & 1 == 1)
    }
}

pub fn survey(input: &mut dyn Replay, query: &Query, keys: &[Key]) -> Result<Findings> {
    let mut survey = Survey { least_age: query.filter.older_than.unwrap_or(u64::MAX), ..Survey::default() };
    if keys.contains(&Key::Cache) || query.filter.older_than.is_some() {
        let everything = Query { window: query.window.clone(), ..Query::default() };
        let analysis = Analysis::read(&mut *input.open(true)?, &everything, &[], Findings::default(), &mut survey)?;
        let end = analysis.span().1;
        std::mem::take(&mut survey.live).into_remaining().for_each(|birth| survey.judge(&birth, end));
    }
    Ok(survey.findings)
}

struct Birth {
    number: u64,
    time: u64,
    site: SiteId,
}

#[derive(Default)]
struct Survey {
    least_age: u64,
    allocations: u64,
    live: Slots<Birth>,
    /// The site of each slab allocation that this batch freed, and that of its free.
    pairs: Vec<(SiteId, SiteId)>,
    findings: Findings,
}

impl Survey {
    fn judge(&mut self, birth: &Birth, end: u64) {
        if end.saturating_sub(birth.time) >= self.least_age {
            let (bits, word) = (&mut self.findings.old_enough, (birth.number / 64) as usize);
            bits.resize(bits.len().max(word + 1), 0);
            bits[word] |= 1 << (birth.number % 64);
        }
    }
}

impl Observer for Survey {
    fn born(&mut self, event: &Event, _: &Allocation) -> u64 {
        self.allocations += 1;
        self.live.insert(Birth { number: self.allocations - 1, time: event.time, site: event.shape.site })
    }

    fn released(&mut self, event: &Event, release: &Release) {
        let Some(birth) = release.fate.and_then(|_| self.live.remove(release.stamp)) else { return };
        self.judge(&birth, event.time);
        if release.layer == Layer::Slab && !release.superseded {
            self.pairs.push((birth.site, event.shape.site));
        }
    }

    fn after_batch(&mut self, scene: &Scene) -> Result<()> {
        for (allocated, freed) in self.pairs.drain(..) {
            if let Some(name) = &scene.recording.catalog.sites[freed as usize].cache {
                let site = &scene.recording.catalog.sites[allocated as usize];
                self.findings
                    .cache_names
                    .entry((site.call_site, site.shape.slab_bytes))
                    .or_insert_with(|| name.clone());
            }
        }
        Ok(())
    }
}
