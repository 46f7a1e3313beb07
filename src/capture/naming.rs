//! Names the running kernel's stacks as they first appear, so a killed recording has its symbols.

use crate::error::Result;
use crate::kernel::bytes::Endian;
use crate::kernel::functions;
use crate::kernel::symbols::SymbolTable;
use crate::kernel::tracepoints::{Payload, Tracepoints};
use crate::model::{Catalog, Frame, Shape};
use crate::stream::{SiteBuilder, addresses};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Shared by the drain threads, which come here only for a stack that is new to them.
pub struct Naming {
    pub tracepoints: Tracepoints,
    symbols: SymbolTable,
    builder: Mutex<SiteBuilder>,
}

/// A panic in one thread is reported when it is joined; it need not spread to the others.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Naming {
    pub fn new(tracepoints: Tracepoints, symbols: SymbolTable) -> Naming {
        Naming { builder: Mutex::new(SiteBuilder::new(&tracepoints)), tracepoints, symbols }
    }

    pub fn define(&self, payload: &Payload, raw_stack: &[u8]) -> Result<Shape> {
        let mut builder = lock(&self.builder);
        let mut frame = |address| {
            builder.frame(
                address,
                self.symbols.find(address).map_or((None, None), |found| (Some(found.name), found.module)),
            )
        };
        let mut stack: Vec<Frame> = addresses(raw_stack, 8, Endian::NATIVE).map(&mut frame).collect();
        // What an interrupt happened to land on is noise, and would make new stacks without end.
        let is_entry =
            |frame: &Frame| frame.symbol.as_deref().map(functions::bare).is_some_and(functions::is_interrupt_entry);
        if let Some(entry) = stack.iter().position(is_entry) {
            stack.truncate(entry + 1);
        }
        let request = &payload.request;
        let call_site = (request.call_site != 0).then(|| frame(request.call_site));
        let gfp = self.tracepoints.gfp_names.describe(request.gfp);
        builder.define(payload, (&gfp, Some(request.gfp)), stack, call_site)
    }

    pub fn hand_over(&self, into: &mut Catalog) {
        lock(&self.builder).interner.hand_over(into);
    }
}
