//! A thread that makes items a few ahead of whoever takes them.

use crate::error::{Context, Error, Result};
use std::sync::mpsc::{self, Receiver, Sender};

pub struct Worker<Item, Buffer> {
    made: Receiver<Result<(Item, bool)>>,
    /// Buffers go back to be filled again, so that reading allocates nothing.
    spent: Sender<Buffer>,
}

impl<Item: Send + 'static, Buffer: Default + Send + 'static> Worker<Item, Buffer> {
    /// `make` returns an item, and whether more follow. An error ends the thread.
    pub fn start(ahead: usize, mut make: impl FnMut(Buffer) -> Result<(Item, bool)> + Send + 'static) -> Result<Self> {
        let (to_taker, made) = mpsc::sync_channel(ahead);
        let (spent, spares) = mpsc::channel();
        let work = move || {
            loop {
                let item = make(spares.try_recv().unwrap_or_default());
                let goes_on = matches!(item, Ok((_, true)));
                if to_taker.send(item).is_err() || !goes_on {
                    return;
                }
            }
        };
        std::thread::Builder::new().spawn(work).context("cannot start a thread")?;
        Ok(Worker { made, spent })
    }

    pub fn take(&self) -> Result<(Item, bool)> {
        self.made.recv().map_err(|_| Error::new("a thread that reads the input has died"))?
    }

    pub fn give_back(&self, buffer: Buffer) {
        // After the last item there is nobody to take it.
        let _ = self.spent.send(buffer);
    }
}
