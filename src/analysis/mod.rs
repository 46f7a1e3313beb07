//! The one pipeline: batches are cut to a time window, sorted into groups, and paired by the
//! ledger, while an observer watches.

mod groups;
mod ledger;
mod observer;
mod rows;
mod tally;
mod totals;
mod window;

pub use groups::{GroupId, Groups};
pub use observer::{Allocation, Fate, Free, Observer, Release, Scene};
pub use rows::{Row, Rows};
pub use tally::{Amount, Moment, Tally};
pub use totals::Totals;
pub use window::Window;

use crate::error::Result;
use crate::key::{Key, StackStyle};
use crate::model::{Batch, Layer, Machine, Recording, Source};
use ledger::Ledger;

/// Which events to analyse, and how to name their stacks.
#[derive(Debug, Clone, Default)]
pub struct Query {
    pub window: Window,
    pub style: StackStyle,
}

pub struct Analysis {
    pub recording: Recording,
    pub groups: Groups,
    pub query: Query,
    ledger: Ledger,
    /// The group of each event in the batch at hand.
    assigned: Vec<GroupId>,
}

impl Analysis {
    /// Allocations are in one group if they agree in all of `keys`.
    pub fn new(machine: &Machine, query: &Query, keys: &[Key]) -> Analysis {
        Analysis {
            recording: Recording::new(machine.clone()),
            groups: Groups::new(keys, query.style),
            query: query.clone(),
            ledger: Ledger::new(machine),
            assigned: Vec::new(),
        }
    }

    /// Reads `source` to its end.
    pub fn run(source: &mut dyn Source, query: &Query, keys: &[Key], observer: &mut impl Observer) -> Result<Analysis> {
        let mut analysis = Analysis::new(source.machine(), query, keys);
        let mut batch = Batch::default();
        loop {
            batch.clear();
            let more = source.fill(&mut batch)?;
            analysis.feed(&mut batch, observer)?;
            if !more {
                query.window.check(&mut analysis.recording)?;
                return Ok(analysis);
            }
        }
    }

    pub fn feed(&mut self, batch: &mut Batch, observer: &mut impl Observer) -> Result<()> {
        self.recording.absorb(batch);
        let events = self.query.window.cut(&batch.events, &self.recording);
        self.groups.assign(&self.recording, events, &mut self.assigned);
        let scene = Scene { recording: &self.recording, groups: &self.groups };
        observer.before_batch(&scene);
        self.ledger.pair(events, &self.assigned, &self.recording.catalog, observer);
        observer.after_batch(&scene)
    }

    pub fn totals(&self, layer: Layer) -> &Totals {
        &self.ledger.totals[layer as usize]
    }
}
