//! What allocations can be grouped by.

mod stacks;

pub use stacks::{StackStyle, Stacks};

use crate::model::{Catalog, Layer, Site};
use crate::report::{Column, Unit, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Key {
    /// The function that asked for the memory
    Caller,
    /// The caller and all that led to it
    Stack,
    /// The block's size, as a power of two of pages
    Order,
    /// The migrate type that was asked for
    #[value(name = "migratetype", alias = "migtype")]
    MigrateType,
    /// The allocation flags
    Gfp,
    /// The slab cache
    Cache,
    /// The page frame number or pointer, which `--alloc` groups by.
    #[value(skip)]
    Address,
}

/// What a key's value depends on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Site,
    Event,
}

impl Key {
    pub fn column(self, layer: Layer) -> Column {
        let (key, title) = match self {
            Key::Caller => ("caller", "Caller"),
            Key::Stack => ("stack", "Stack"),
            Key::Order => ("order", "Order"),
            Key::MigrateType => ("migratetype", "Migrate type"),
            Key::Gfp => ("gfp", "GFP flags"),
            Key::Cache => ("cache", "Cache"),
            Key::Address if layer == Layer::Page => ("pfn", "PFN"),
            Key::Address => ("ptr", "Pointer"),
        };
        Column::new(key, title, if self == Key::Stack { Unit::Stack } else { Unit::Name })
    }

    pub fn scope(self) -> Scope {
        match self {
            Key::Address => Scope::Event,
            _ => Scope::Site,
        }
    }

    pub fn needs_stacks(self) -> bool {
        matches!(self, Key::Caller | Key::Stack)
    }

    /// Null for a key that does not depend on the site, or does not apply to its allocator.
    pub fn of_site(self, site: &Site, catalog: &Catalog, stacks: &Stacks) -> Value {
        let is_page = site.shape.kind.layer() == Layer::Page;
        match self {
            Key::Caller => stacks.caller(site, catalog).into(),
            Key::Stack => Value::List(stacks.stack(site, catalog).into()),
            Key::Order if is_page => site.shape.order.into(),
            Key::MigrateType if is_page => site.shape.migrate.name().into(),
            Key::Gfp => site.gfp.clone().into(),
            Key::Cache if !is_page => {
                site.cache.clone().unwrap_or_else(|| format!("[unnamed-{}]", site.shape.slab_bytes).into()).into()
            }
            _ => Value::Null,
        }
    }
}
