//! From an event's arguments and stack to its interned site.

use crate::error::Result;
use crate::kernel::bytes::Endian;
use crate::kernel::gfp::has_flag;
use crate::kernel::tracepoints::{Payload, Request, Tracepoints};
use crate::limits;
use crate::model::{Fallback, Frame, Interner, Kind, MigrateType, Shape, Site};
use hashbrown::HashTable;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

/// Interrupts land anywhere, so raw stacks never stop varying. A full cache just starts again.
const CACHE_ENTRIES: usize = 28_000;

/// Remembers the shapes of raw events, so that only a new stack is looked up and interned.
#[derive(Default)]
pub struct ShapeCache {
    shapes: HashTable<Known>,
}

struct Known {
    request: [u64; 4],
    stack: u128,
    shape: Shape,
}

/// The stack's digest is a good hash already.
#[inline(always)]
fn hash(request: &[u64; 4], stack: u128) -> u64 {
    let mix = |hash: u64, word: &u64| (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    request.iter().fold(stack as u64, mix)
}

impl ShapeCache {
    /// `stack` is any text or bytes that stand for the stack. `epoch` must change whenever the same
    /// bytes could mean other functions.
    #[inline(always)]
    pub fn shape(
        &mut self,
        payload: &Payload,
        stack: &[u8],
        epoch: u64,
        define: impl FnOnce() -> Result<Shape>,
    ) -> Result<Shape> {
        let request = &payload.request;
        if request.kind == Kind::PageFree {
            return bare_shape(request);
        }
        let mut seed = epoch ^ request.node.map_or(0, |node| (u64::from(node) + 1) << 32);
        if !payload.cache.is_empty() {
            seed ^= xxh3_64(payload.cache);
        }
        let (request, stack) = (pack(request), xxh3_128_with_seed(stack, seed));
        let is_same = |known: &Known| known.stack == stack && known.request == request;
        if let Some(known) = self.shapes.find(hash(&request, stack), is_same) {
            return Ok(known.shape);
        }
        let shape = define()?;
        if self.shapes.len() == CACHE_ENTRIES {
            self.shapes.clear();
        }
        let rehash = |known: &Known| hash(&known.request, known.stack);
        self.shapes.insert_unique(hash(&request, stack), Known { request, stack, shape }, rehash);
        Ok(shape)
    }
}

#[inline(always)]
fn pack(request: &Request) -> [u64; 4] {
    let small = [
        request.kind as u8,
        request.context as u8,
        u8::from(request.kmalloc),
        u8::from(request.claimed),
        u8::try_from(request.order).unwrap_or(u8::MAX),
        request.migrate,
        request.fallback_migrate,
        request.fallback_order,
    ];
    let sizes = u64::from(request.requested_bytes) << 32 | u64::from(request.slab_bytes);
    [u64::from_le_bytes(small), request.gfp, request.call_site, sizes]
}

#[inline(always)]
fn bare_shape(request: &Request) -> Result<Shape> {
    if u64::from(request.order) > limits::ORDER {
        return Err(limits::exceeded("the order of an event", request.order, limits::ORDER));
    }
    Ok(Shape {
        kind: request.kind,
        context: request.context,
        order: request.order as u8,
        slab_bytes: request.slab_bytes,
        ..Shape::default()
    })
}

/// The entries of a raw stack, up to any terminator.
pub fn addresses(stack: &[u8], width: usize, endian: Endian) -> impl Iterator<Item = u64> {
    let terminator = u64::MAX >> (64 - 8 * width);
    let entries = stack.chunks_exact(width).filter_map(move |entry| endian.uint(entry, 0, width));
    entries.take_while(move |&address| address != terminator).filter(|&address| address != 0)
}

#[derive(Default)]
pub struct SiteBuilder {
    pub interner: Interner,
    old_numbering: bool,
}

impl SiteBuilder {
    pub fn new(tracepoints: &Tracepoints) -> Self {
        SiteBuilder { interner: Interner::default(), old_numbering: tracepoints.has_old_numbering() }
    }

    pub fn frame(&mut self, address: u64, (symbol, module): (Option<&str>, Option<&str>)) -> Frame {
        let [symbol, module] = [symbol, module].map(|name| name.map(|name| self.interner.name(name)));
        Frame { address, symbol, module }
    }

    /// `gfp` is the flags' text, and their bits if those are known.
    pub fn define(
        &mut self,
        payload: &Payload,
        gfp: (&str, Option<u64>),
        stack: Vec<Frame>,
        call_site: Option<Frame>,
    ) -> Result<Shape> {
        if stack.len() > limits::STACK_DEPTH {
            return Err(limits::exceeded("the depth of a stack", stack.len(), limits::STACK_DEPTH));
        }
        let names = |frame: &Frame| [frame.symbol.clone(), frame.module.clone()].into_iter().flatten();
        stack.iter().chain(&call_site).flat_map(names).try_for_each(|name| limits::check_name(&name))?;
        let name_bytes: usize = stack.iter().flat_map(|frame| &frame.symbol).map(|name| name.len()).sum();
        if name_bytes > limits::STACK_NAME_BYTES {
            return Err(limits::exceeded("the length of a stack's names", name_bytes, limits::STACK_NAME_BYTES));
        }
        let request = &payload.request;
        let has_flags = !request.kind.is_free() && request.kind != Kind::Fallback;
        let (gfp, gfp_bits) = if has_flags { gfp } else { ("", None) };
        self.learn_numbering(request.migrate, gfp);
        let cache = match request.kmalloc {
            true => format!("kmalloc-{}", request.slab_bytes),
            false => String::from_utf8_lossy(payload.cache).into_owned(),
        };
        limits::check_name(gfp).and(limits::check_name(&cache))?;
        let frames: Vec<_> = stack.into_iter().map(|frame| self.interner.frame(frame)).collect();
        let site = Site {
            shape: Shape { migrate: self.migrate_type(request.migrate), ..bare_shape(request)? },
            stack: self.interner.stack(if request.kind.is_free() { &[] } else { &frames }),
            gfp: self.interner.name(gfp),
            gfp_bits,
            call_site: call_site.map(|frame| self.interner.frame(frame)),
            requested_bytes: request.requested_bytes,
            node: request.node,
            cache: (!cache.is_empty()).then(|| self.interner.name(&cache)),
            fallback: Fallback {
                order: request.fallback_order,
                migrate: self.migrate_type(request.fallback_migrate),
                claimed: request.claimed,
            },
        };
        Ok(self.interner.site(site))
    }

    /// The migrate type is computed from the flags, so they tell the numbering on any input.
    fn learn_numbering(&mut self, migrate: u8, gfp: &str) {
        let movable = has_flag(gfp, "__GFP_MOVABLE");
        if matches!(migrate, 1 | 2) && movable != has_flag(gfp, "__GFP_RECLAIMABLE") {
            self.old_numbering = movable == (migrate == 2);
        }
    }

    fn migrate_type(&self, number: u8) -> MigrateType {
        match (number, self.old_numbering) {
            (0, _) => MigrateType::Unmovable,
            (1, false) | (2, true) => MigrateType::Movable,
            (1, true) | (2, false) => MigrateType::Reclaimable,
            (3, _) => MigrateType::Reserved,
            _ => MigrateType::CmaIsolated,
        }
    }
}
