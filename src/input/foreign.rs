//! A foreign format as a source: one thread parses it, while another puts its events in order.

use super::funnel::{Funnel, Producer};
use crate::error::{Context, Error, Result};
use crate::model::{Batch, Catalog, Machine, Note, Source};
use crate::stream::{Aside, Sample, Sequencer};
use crate::units::counted;
use std::mem::{replace, take};
use std::sync::mpsc::{self, Receiver, Sender};

/// No format orders its CPUs perfectly, so this many events are always held back.
const HOLD_BACK: usize = 8_192;
const LOAD_EVENTS: usize = 4_096;
/// Enough for parsing to go on during a sort.
const LOADS_AHEAD: usize = 24;

/// What the producer has made since its last load.
struct Load {
    samples: Vec<Sample>,
    asides: Vec<(u64, Aside)>,
    definitions: Catalog,
    notes: Vec<Note>,
    /// No event before this time is to come. `None` at the end.
    watermark: Option<u64>,
}

fn produce(producer: &mut impl Producer, funnel: &mut Funnel, spare: Vec<Sample>) -> Result<Load> {
    let watermark = loop {
        match producer.advance(funnel)? {
            Some(_) if funnel.samples.len() + funnel.asides.len() < LOAD_EVENTS => {}
            Some(watermark) => break Some(watermark),
            None => break funnel.close().map(|()| None)?,
        }
    };
    let mut definitions = Catalog::default();
    funnel.builder.interner.hand_over(&mut definitions);
    let (samples, asides) = (replace(&mut funnel.samples, spare), take(&mut funnel.asides));
    Ok(Load { samples, asides, definitions, notes: take(&mut funnel.notes), watermark })
}

pub struct Foreign {
    machine: Machine,
    loads: Receiver<Result<Load>>,
    /// Emptied vectors go back to be filled again.
    spent: Sender<Vec<Sample>>,
    sequencer: Sequencer,
    ended: bool,
    /// Sorting is worth it again when this many events wait.
    next_release: usize,
}

impl Foreign {
    pub fn boxed(
        machine: Machine,
        mut producer: impl Producer + 'static,
        mut funnel: Funnel,
    ) -> Result<Box<dyn Source>> {
        machine.check()?;
        let ((filled, loads), (spent, spares)) = (mpsc::sync_channel(LOADS_AHEAD), mpsc::channel());
        let parse = move || {
            loop {
                let load = produce(&mut producer, &mut funnel, spares.try_recv().unwrap_or_default());
                let goes_on = load.as_ref().is_ok_and(|load| load.watermark.is_some());
                if filled.send(load).is_err() || !goes_on {
                    return;
                }
            }
        };
        std::thread::Builder::new().spawn(parse).context("cannot start a thread")?;
        let sequencer = Sequencer::default();
        Ok(Box::new(Foreign { machine, loads, spent, sequencer, ended: false, next_release: 2 * HOLD_BACK }))
    }

    fn take_load(&mut self, batch: &mut Batch) -> Result<()> {
        let mut load = self.loads.recv().map_err(|_| Error::new("the thread that parses the input has died"))??;
        batch.definitions.append(&mut load.definitions);
        batch.notes.append(&mut load.notes);
        self.sequencer.extend(&load.samples, load.asides);
        load.samples.clear();
        // After the last load there is nobody to take it.
        let _ = self.spent.send(load.samples);
        match load.watermark {
            Some(watermark) if self.sequencer.waiting() >= self.next_release => {
                self.sequencer.release(watermark, HOLD_BACK);
                self.next_release = 2 * self.sequencer.waiting().max(HOLD_BACK);
            }
            Some(_) => {}
            None => {
                self.sequencer.release(u64::MAX, 0);
                self.ended = true;
            }
        }
        Ok(())
    }
}

impl Source for Foreign {
    fn machine(&self) -> &Machine {
        &self.machine
    }

    fn fill(&mut self, batch: &mut Batch) -> Result<bool> {
        while !self.sequencer.has_released() && !self.ended {
            self.take_load(batch)?;
        }
        self.sequencer.fill(batch);
        let more = !self.ended || self.sequencer.has_released();
        if !more && self.sequencer.late > 0 {
            let count = counted(self.sequencer.late, "event");
            let text = format!("{count} came far out of time order, and may have been paired wrongly.");
            batch.notes.push(Note::warning(text));
        }
        Ok(more)
    }
}
