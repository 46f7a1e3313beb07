//! Frames, stacks and sites in a file. Each states its id, so a lost chunk shifts nothing.

use super::wire::{Input, Output};
use crate::kernel::resolver::Resolver;
use crate::limits;
use crate::model::{Catalog, Fallback, Frame, FrameId, Interner, MigrateType, Shape, Site, StackId};
use hashbrown::HashMap;

const FRAMES: u8 = 0;
const STACKS: u8 = 1;
const SITES: u8 = 2;
const BLOCK_BYTES: usize = 128 << 10;

/// How many frames, stacks and sites have been written.
#[derive(Default)]
pub struct Encoder([usize; 3]);

impl Encoder {
    /// The plain contents of the chunks that hold `catalog`.
    pub fn encode(&mut self, catalog: &Catalog) -> Vec<Output> {
        let mut blocks = Vec::new();
        let mut previous = 0;
        self.run(FRAMES, &catalog.frames, &mut blocks, |frame, is_first, out| {
            out.step(if is_first { 0 } else { previous }, frame.address);
            previous = frame.address;
            out.text(frame.symbol.as_deref());
            out.text(frame.module.as_deref());
        });
        self.run(STACKS, &catalog.stacks, &mut blocks, |stack, _, out| {
            out.length(stack.len());
            stack.iter().for_each(|&frame| out.number(frame));
        });
        self.run(SITES, &catalog.sites, &mut blocks, |site, _, out| {
            out.shape(&site.shape);
            out.number(site.stack);
            out.text(Some(&site.gfp));
            out.optional(site.gfp_bits);
            out.optional(site.call_site);
            out.number(site.requested_bytes);
            out.optional(site.node);
            out.text(site.cache.as_deref());
            out.number(site.fallback.order);
            out.number(site.fallback.migrate as u8);
            out.number(site.fallback.claimed);
        });
        blocks
    }

    fn run<T>(
        &mut self,
        table: u8,
        mut items: &[T],
        blocks: &mut Vec<Output>,
        mut put: impl FnMut(&T, bool, &mut Output),
    ) {
        while !items.is_empty() {
            let (mut body, mut count) = (Output::default(), 0);
            while count < items.len() && body.0.len() < BLOCK_BYTES {
                put(&items[count], count == 0, &mut body);
                count += 1;
            }
            if blocks.last().is_none_or(|block| block.0.len() + body.0.len() > BLOCK_BYTES) {
                blocks.push(Output::default());
            }
            let last = blocks.len() - 1;
            blocks[last].number(table);
            blocks[last].length(self.0[usize::from(table)]);
            blocks[last].length(count);
            blocks[last].0.append(&mut body.0);
            self.0[usize::from(table)] += count;
            items = &items[count..];
        }
    }
}

/// Maps the file's ids to those of the catalog being built.
#[derive(Default)]
pub struct Decoder {
    pub interner: Interner,
    /// Names the frames that were recorded without one.
    pub resolver: Resolver,
    /// The first frame of the file is the top of a page allocation's stack.
    pub starts_in_allocator: bool,
    /// Each with the length of its name.
    frames: HashMap<u32, (FrameId, usize)>,
    stacks: HashMap<u32, StackId>,
    sites: HashMap<u32, Shape>,
}

impl Decoder {
    pub fn decode(&mut self, mut input: Input) -> Option<()> {
        while !input.0.is_empty() {
            let (table, first, count): (u8, u32, u32) = (input.small()?, input.small()?, input.small()?);
            let mut address = 0;
            for id in first..first.checked_add(count)? {
                match table {
                    FRAMES => {
                        address = input.step(address)?;
                        let frame = self.frame(address, &mut input)?;
                        self.frames.insert(id, frame);
                    }
                    STACKS => {
                        let depth = input.small().filter(|&depth| depth <= limits::STACK_DEPTH)?;
                        let frames = (0..depth).map(|_| Some(self.known_frame(input.small()?)));
                        let (frames, lengths): (Vec<_>, Vec<_>) = frames.collect::<Option<_>>()?;
                        (lengths.iter().sum::<usize>() <= limits::STACK_NAME_BYTES).then_some(())?;
                        self.stacks.insert(id, self.interner.stack(&frames));
                    }
                    SITES => {
                        let site = self.site(&mut input)?;
                        self.sites.insert(id, self.interner.site(site));
                    }
                    _ => return None,
                }
            }
        }
        Some(())
    }

    fn frame(&mut self, address: u64, input: &mut Input) -> Option<(FrameId, usize)> {
        let (mut symbol, mut module) = (input.text()?, input.text()?);
        if std::mem::take(&mut self.starts_in_allocator) && symbol.is_none() {
            self.resolver.vouch([address].into_iter());
        }
        if let (None, found @ (Some(_), _)) = (symbol, self.resolver.find(address)) {
            (symbol, module) = found;
        }
        let [symbol, module] = [symbol, module].map(|name| name.map(|name| self.interner.name(name)));
        let length = symbol.as_ref().map_or(0, |name| name.len());
        Some((self.interner.frame(Frame { address, symbol, module }), length))
    }

    fn known_frame(&mut self, in_file: u32) -> (FrameId, usize) {
        self.frames.get(&in_file).copied().unwrap_or_else(|| (self.interner.frame(Frame::default()), 0))
    }

    fn site(&mut self, input: &mut Input) -> Option<Site> {
        Some(Site {
            shape: input.shape()?,
            stack: self.stacks.get(&input.small::<u32>()?).copied().unwrap_or(0),
            gfp: self.interner.name(input.text()??),
            gfp_bits: input.optional()?,
            call_site: input.optional()?.map(|frame| self.known_frame(frame).0),
            requested_bytes: input.small()?,
            node: input.optional()?,
            cache: input.text()?.map(|cache| self.interner.name(cache)),
            fallback: Fallback {
                order: input.small()?,
                migrate: input.one_of(&MigrateType::ALL)?,
                claimed: input.number()? != 0,
            },
        })
    }

    /// Gives `shape` the site that the file calls `in_file`, or a blank one if that was lost.
    pub fn with_site(&mut self, shape: Shape, in_file: u32) -> Shape {
        match self.sites.get(&in_file) {
            Some(known) if shape.kind.is_free() || *known == (Shape { site: known.site, ..shape }) => {
                Shape { site: known.site, ..shape }
            }
            _ => self.interner.site(Site { shape, ..Site::default() }),
        }
    }
}
