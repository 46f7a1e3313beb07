//! The vocabulary that sources and analyses share. No I/O.

mod batch;
mod catalog;
mod event;
mod interner;
mod machine;
mod note;
mod recording;

pub use batch::{Batch, Replay, Source};
pub use catalog::{
    Catalog, Fallback, Frame, FrameId, Name, RECORDER_NAME, Role, Site, SiteId, StackId, Task, name_from_bytes,
};
pub use event::{Context, Event, Kind, Layer, MigrateType, Shape};
pub use interner::Interner;
pub use machine::{CodeRange, Holds, KernelMap, Machine, Zone};
pub use note::{Audit, Note, Snapshot};
pub use recording::Recording;
