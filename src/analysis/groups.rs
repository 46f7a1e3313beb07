//! Sorts events into groups that agree in the keys of a query. Keys are worked out once for each
//! site, never for each event.

use crate::key::{Key, Scope, StackStyle, Stacks};
use crate::model::{Event, Layer, Name, Recording, Site, SiteId};
use crate::report::Value;
use hashbrown::HashMap;
use std::hash::Hash;

pub type GroupId = u32;

/// Numbers distinct values in the order in which they appear.
pub(super) struct Numbering<T> {
    numbers: HashMap<T, u32>,
    pub values: Vec<T>,
}

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Numbering { numbers: HashMap::new(), values: Vec::new() }
    }
}

impl<T: Hash + Eq + Clone> Numbering<T> {
    #[inline]
    pub fn number(&mut self, value: T) -> u32 {
        *self.numbers.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Default)]
struct Group {
    site_class: u32,
    address: u64,
}

pub struct Groups {
    site_keys: Vec<Key>,
    by_address: bool,
    pub stacks: Stacks,
    /// For the sites that do not name their cache.
    pub(super) cache_names: HashMap<SiteId, Name>,
    /// Sites that agree in their keys are one class.
    site_classes: Numbering<(Layer, Vec<Value>)>,
    class_of_site: Vec<u32>,
    /// The first site of each class.
    examples: Vec<SiteId>,
    groups: Numbering<Group>,
}

impl Groups {
    pub fn new(keys: &[Key], style: StackStyle) -> Groups {
        Groups {
            site_keys: keys.iter().copied().filter(|key| key.scope() == Scope::Site).collect(),
            by_address: keys.contains(&Key::Address),
            stacks: Stacks::new(style),
            cache_names: HashMap::new(),
            site_classes: Numbering::default(),
            class_of_site: Vec::new(),
            examples: Vec::new(),
            groups: Numbering::default(),
        }
    }

    /// Replaces `assigned` with the group of each event. That of a free means nothing.
    pub(super) fn assign(&mut self, recording: &Recording, events: &[Event], assigned: &mut Vec<GroupId>) {
        self.classify_new_sites(recording);
        assigned.clear();
        if !self.by_address {
            return assigned.extend(events.iter().map(|event| self.class_of_site[event.shape.site as usize]));
        }
        assigned.extend(events.iter().map(|event| {
            match event.shape.kind.is_free() {
                true => 0,
                false => self.groups.number(Group {
                    site_class: self.class_of_site[event.shape.site as usize],
                    address: event.address,
                }),
            }
        }));
    }

    fn classify_new_sites(&mut self, recording: &Recording) {
        let catalog = &recording.catalog;
        self.stacks.catch_up(catalog);
        for (id, site) in catalog.sites.iter().enumerate().skip(self.class_of_site.len()) {
            let learned = self.cache_names.get(&(id as SiteId)).filter(|_| site.cache.is_none());
            let named = learned.map(|name| Site { cache: Some(name.clone()), ..site.clone() });
            let site = named.as_ref().unwrap_or(site);
            let values = self.site_keys.iter().map(|key| key.of_site(site, catalog, &self.stacks)).collect();
            let class = self.site_classes.number((site.shape.kind.layer(), values));
            self.class_of_site.push(class);
            if class as usize == self.examples.len() {
                self.examples.push(id as SiteId);
                if !self.by_address {
                    self.groups.number(Group { site_class: class, ..Group::default() });
                }
            }
        }
    }

    pub fn count(&self) -> usize {
        self.groups.values.len()
    }

    pub fn layer(&self, group: GroupId) -> Layer {
        self.site_classes.values[self.groups.values[group as usize].site_class as usize].0
    }

    /// A site that agrees with the group in every key.
    pub fn example<'a>(&self, group: GroupId, recording: &'a Recording) -> &'a Site {
        &recording.catalog.sites[self.examples[self.groups.values[group as usize].site_class as usize] as usize]
    }

    /// `key` must be one of those that the groups were made with.
    pub fn value(&self, group: GroupId, key: Key) -> Value {
        let group = self.groups.values[group as usize];
        match self.site_keys.iter().position(|known| *known == key) {
            Some(position) => self.site_classes.values[group.site_class as usize].1[position].clone(),
            None => Value::Int(group.address),
        }
    }
}
