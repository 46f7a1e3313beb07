//! Decodes on a thread of its own, a few batches ahead of the analysis.

use crate::error::{Context, Error, Result};
use crate::model::{Batch, Machine, Note, Source};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
const BATCHES_AHEAD: usize = 6;

pub struct ReadAhead {
    machine: Machine,
    filled: Receiver<Result<(Batch, bool)>>,
    /// Batches go back to be filled again, so that reading allocates nothing.
    spent: Sender<Batch>,
    show_progress: ShowProgress,
    events: u64,
    next_progress: Instant,
}

/// Takes the events so far, or `None` at the end.
type ShowProgress = Box<dyn Fn(Option<u64>) + Send>;

impl ReadAhead {
    /// Errors are said to be about `name`, and `last_words` may add a note to the last batch.
    pub fn start(
        mut source: Box<dyn Source>,
        name: String,
        last_words: impl Fn() -> Option<Note> + Send + 'static,
        show_progress: ShowProgress,
    ) -> Result<ReadAhead> {
        let machine = source.machine().clone();
        let (to_analysis, filled) = mpsc::sync_channel(BATCHES_AHEAD);
        let (spent, from_analysis) = mpsc::channel::<Batch>();
        let read = move || {
            loop {
                let mut batch = from_analysis.try_recv().unwrap_or_default();
                let more = source.fill(&mut batch).map_err(|error| error.within(&name));
                let go_on = matches!(more, Ok(true));
                if !go_on {
                    batch.notes.extend(last_words());
                }
                if to_analysis.send(more.map(|more| (batch, more))).is_err() || !go_on {
                    return;
                }
            }
        };
        std::thread::Builder::new().spawn(read).context("cannot start a thread")?;
        Ok(ReadAhead {
            machine,
            filled,
            spent,
            show_progress,
            events: 0,
            next_progress: Instant::now() + 3 * PROGRESS_INTERVAL,
        })
    }
}

impl Source for ReadAhead {
    fn machine(&self) -> &Machine {
        &self.machine
    }

    fn fill(&mut self, batch: &mut Batch) -> Result<bool> {
        let (filled, more) =
            self.filled.recv().map_err(|_| Error::new("the thread that reads the input has died"))??;
        self.events += filled.events.len() as u64;
        if !more || Instant::now() >= self.next_progress {
            (self.show_progress)(more.then_some(self.events));
            self.next_progress = Instant::now() + PROGRESS_INTERVAL;
        }
        // After the last batch there is nobody to take it.
        let _ = self.spent.send(std::mem::replace(batch, filled));
        Ok(more)
    }
}
