//! All that a reader has learned from the batches so far, apart from the events themselves.

use super::{Audit, Batch, Catalog, Holds, Layer, Machine, Note, Role, Snapshot};
use crate::limits;
use std::collections::BTreeMap;

/// Of each file's snapshots, a reader keeps this many, evenly spread, with the first and the last.
const KEPT_SNAPSHOTS: usize = 256;

#[derive(Debug)]
pub struct Recording {
    pub machine: Machine,
    pub catalog: Catalog,
    /// What the machine announced, and whatever else has turned up.
    pub holds: Holds,
    pub events: u64,
    pub lost: u64,
    /// More were lost than `lost` counts.
    pub lost_uncounted: bool,
    pub complete: bool,
    pub warnings: Vec<String>,
    pub why_nameless: Option<String>,
    pub audit: Option<Audit>,
    pub marks: Vec<(u64, String)>,
    pub pauses: u64,
    snapshots: BTreeMap<String, Vec<Snapshot>>,
    start: Option<u64>,
    end: u64,
}

impl Recording {
    pub fn new(machine: Machine) -> Self {
        Recording {
            catalog: Catalog::default(),
            holds: machine.holds,
            events: 0,
            lost: 0,
            lost_uncounted: false,
            complete: true,
            warnings: Vec::new(),
            why_nameless: None,
            audit: None,
            marks: Vec::new(),
            pauses: 0,
            snapshots: BTreeMap::new(),
            start: machine.start_time,
            end: 0,
            machine,
        }
    }

    /// Takes the batch's definitions and notes, and leaves its tasks and events.
    pub fn absorb(&mut self, batch: &mut Batch) {
        // Site 0 is a placeholder, and no evidence of page events.
        let placeholder = usize::from(self.catalog.sites.is_empty());
        for site in batch.definitions.sites.iter().skip(placeholder) {
            self.holds.include(site.shape.kind, site.stack != 0);
        }
        self.catalog.append(&mut batch.definitions);
        for task in &batch.tasks {
            self.holds.cgroups |= task.cgroup.is_some();
            self.holds.workload |= task.role == Role::Workload;
        }
        if let (Some(first), Some(last)) = (batch.events.first(), batch.events.last()) {
            self.start.get_or_insert(first.time);
            self.end = self.end.max(last.time);
        }
        // Page frees have no site, and nor has an allocation of which nothing is known.
        self.holds.pages = self.holds.pages || batch.events.iter().any(|event| event.shape.kind.layer() == Layer::Page);
        self.events += batch.events.len() as u64;
        for note in batch.notes.drain(..) {
            self.note(note);
        }
    }

    fn note(&mut self, note: Note) {
        match note {
            Note::Lost { count: Some(count) } => self.lost = self.lost.saturating_add(count),
            Note::Lost { count: None } => self.lost_uncounted = true,
            Note::Warning { text } => self.warn(text),
            Note::Incomplete { text } => {
                self.complete = false;
                self.warn(text);
            }
            Note::Nameless { text } => self.why_nameless = Some(text),
            Note::PageblockOrder { order } => self.machine.pageblock_order = Some(order.min(limits::ORDER as u8)),
            Note::Audit(audit) => self.audit = Some(audit),
            Note::Clock { time } => self.end = self.end.max(time),
            Note::Mark { time, name } => self.marks.push((time, name)),
            Note::Resumed { .. } => self.pauses += 1,
            Note::Snapshot(snapshot) => self.keep(snapshot),
            Note::Unknown => {}
        }
    }

    fn keep(&mut self, snapshot: Snapshot) {
        let kept = self.snapshots.entry(snapshot.name.clone()).or_default();
        kept.push(snapshot);
        if kept.len() > KEPT_SNAPSHOTS {
            let most_crowded = (1..kept.len() - 1).min_by_key(|&at| kept[at + 1].time.abs_diff(kept[at - 1].time));
            most_crowded.map(|at| kept.remove(at));
        }
    }

    /// Oldest first.
    pub fn snapshots(&self, name: &str) -> &[Snapshot] {
        self.snapshots.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn warn(&mut self, text: String) {
        match self.warnings.len() {
            ..limits::WARNINGS if !self.warnings.contains(&text) => self.warnings.push(text),
            limits::WARNINGS => self.warnings.push("Any further warnings of the recording are left out.".to_owned()),
            _ => {}
        }
    }

    pub fn start(&self) -> u64 {
        self.start.unwrap_or(self.end)
    }

    pub fn end(&self) -> u64 {
        self.end.max(self.start())
    }

    pub fn has(&self, layer: Layer) -> bool {
        match layer {
            Layer::Page => self.holds.pages,
            Layer::Slab => self.holds.slab,
        }
    }
}
