//! Numbers the requests for memory. An id depends on the recording alone, not on any filter, so
//! it means the same in every command.

use super::Scene;
use crate::model::{Context, Kind, MigrateType};
use hashbrown::HashMap;

#[derive(Default)]
pub struct Ids {
    issued: u64,
    /// A fallback is traced before the request that caused it, which is the next one of the same
    /// thread and context. By those (and the CPU, for idle threads): the id, order and type to expect.
    promised: HashMap<(u32, u16, Context), (u64, u8, MigrateType)>,
    /// For each event of the batch. Zero for a free.
    pub of_batch: Vec<u64>,
}

impl Ids {
    pub fn assign(&mut self, scene: &Scene) {
        self.of_batch.clear();
        for event in scene.events {
            let (shape, mut id) = (event.shape, None);
            let tid = scene.tasks[usize::from(event.task)].tid;
            let asker = (tid, if tid == 0 { event.cpu } else { 0 }, shape.context);
            if matches!(shape.kind, Kind::PageAlloc | Kind::PageFailure | Kind::Fallback) && !self.promised.is_empty() {
                let promise = self.promised.remove(&asker);
                id = promise
                    .filter(|&(_, order, migrate)| (order, migrate) == (shape.order, shape.migrate))
                    .map(|(id, ..)| id);
            }
            self.issued += u64::from(id.is_none() && !shape.kind.is_free());
            let id = id.unwrap_or(if shape.kind.is_free() { 0 } else { self.issued });
            if shape.kind == Kind::Fallback {
                self.promised.insert(asker, (id, shape.order, shape.migrate));
            }
            self.of_batch.push(id);
        }
    }
}
