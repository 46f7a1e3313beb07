//! Sorts events into groups that agree in the keys of a query. Keys and filters are worked out
//! once for each site and task, never for each event.

use super::Query;
use super::numbering::Numbering;
use super::survey::Findings;
use super::zones::ZoneMap;
use crate::key::{Filter, Key, Scope, Stacks, interrupt_task};
use crate::model::{Context, Event, Kind, Layer, Recording, Site, SiteId, Task, Zone};
use crate::report::Value;
use hashbrown::HashSet;

pub type GroupId = u32;

/// In place of the group or class of whatever a filter rejects.
pub const UNSELECTED: u32 = u32::MAX;
const NO_ZONE: u16 = u16::MAX;

/// Whatever no key asks for is zero.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Default)]
struct Group {
    site_class: u32,
    task_class: u32,
    cpu: u16,
    zone: u16,
    address: u64,
}

pub struct Groups {
    keys: Vec<Key>,
    filter: Filter,
    layers: Vec<Layer>,
    pub(super) findings: Findings,
    pub stacks: Stacks,
    /// Sites that agree in their keys are one class, and so are tasks. A class has a value for every key.
    site_classes: Numbering<(Layer, Vec<Value>)>,
    task_classes: Numbering<Vec<Value>>,
    class_of_site: Vec<u32>,
    /// The first site of each class.
    examples: Vec<SiteId>,
    groups: Numbering<Group>,
    /// The groups that the batch at hand began.
    pub(super) fresh: Vec<GroupId>,
    zones: Vec<Zone>,
    zone_map: ZoneMap,
    /// Otherwise an event's group is its site's class.
    looks_past_sites: bool,
    /// How many allocations have succeeded, selected or not.
    allocations: u64,
}

impl Groups {
    pub fn new(keys: &[Key], query: &Query, zones: &[Zone]) -> Groups {
        Groups {
            looks_past_sites: query.filter.looks_at_tasks() || keys.iter().any(|key| key.scope() != Scope::Site),
            keys: Key::union(keys, &[]),
            filter: query.filter.clone(),
            layers: query.layers.clone(),
            findings: Findings::default(),
            stacks: Stacks::new(query.style),
            site_classes: Numbering::default(),
            task_classes: Numbering::default(),
            class_of_site: Vec::new(),
            examples: Vec::new(),
            groups: Numbering::default(),
            fresh: Vec::new(),
            zones: zones.to_vec(),
            zone_map: ZoneMap::new(zones),
            allocations: 0,
        }
    }

    /// Replaces `assigned` with the group of each event. That of a free means nothing.
    pub(super) fn assign(
        &mut self,
        recording: &Recording,
        tasks: &[Task],
        events: &[Event],
        assigned: &mut Vec<GroupId>,
    ) {
        self.fresh.clear();
        self.classify_new_sites(recording);
        assigned.clear();
        assigned.extend(events.iter().map(|event| self.class_of_site[event.shape.site as usize]));
        if self.filter.older_than.is_some() {
            for (event, class) in events.iter().zip(&mut *assigned) {
                let is_allocation = matches!(event.shape.kind, Kind::PageAlloc | Kind::SlabAlloc);
                if !is_allocation || !self.findings.is_old_enough(self.allocations) {
                    *class = UNSELECTED;
                }
                self.allocations += u64::from(is_allocation);
            }
        }
        if self.looks_past_sites {
            self.refine(recording, tasks, events, assigned);
        }
    }

    /// Turns site classes into groups.
    fn refine(&mut self, recording: &Recording, tasks: &[Task], events: &[Event], assigned: &mut [GroupId]) {
        let interrupt = self.task_class(&interrupt_task());
        let mut task_classes: Vec<Option<u32>> = vec![None; tasks.len()];
        let has = |key| self.keys.contains(&key);
        let (by_cpu, by_address) = (has(Key::Cpu), has(Key::Address));
        let by_zone = (has(Key::Node) || has(Key::Zone)) && !recording.machine.page_pointers;
        let mut previous = (None, UNSELECTED);
        for (event, class) in
            events.iter().zip(assigned).filter(|(event, class)| !event.shape.kind.is_free() && **class != UNSELECTED)
        {
            let task = usize::from(event.task);
            let task_class = match (event.shape.context, task_classes[task]) {
                (Context::Task, Some(known)) => known,
                (Context::Task, None) => *task_classes[task].insert(self.task_class(&tasks[task])),
                _ => interrupt,
            };
            let has_zone = by_zone && matches!(event.shape.kind, Kind::PageAlloc | Kind::Fallback);
            let group = Group {
                site_class: *class,
                task_class,
                cpu: if by_cpu { event.cpu } else { 0 },
                zone: has_zone.then(|| self.zone_map.find(event.address)).flatten().unwrap_or(NO_ZONE),
                address: if by_address { event.address } else { 0 },
            };
            if previous.0 != Some(group) {
                previous = (Some(group), if task_class == UNSELECTED { UNSELECTED } else { self.number(group) });
            }
            *class = previous.1;
        }
    }

    fn number(&mut self, group: Group) -> GroupId {
        let (id, is_new) = self.groups.number(group);
        self.fresh.extend(is_new.then_some(id));
        id
    }

    pub fn in_use(&self) -> usize {
        self.groups.in_use().len()
    }

    /// Forgets the other groups, which must hold nothing, and returns those that are left. Their
    /// ids will be used again, so this is only for groups that look past sites.
    pub fn retain(&mut self, keep: impl Fn(GroupId) -> bool) -> Vec<GroupId> {
        self.groups.retain(keep);
        let classes: HashSet<u32> =
            self.groups.in_use().map(|group| self.groups.values[group as usize].task_class).collect();
        self.task_classes.retain(|class| classes.contains(&class));
        self.groups.in_use().collect()
    }

    fn task_class(&mut self, task: &Task) -> u32 {
        if !self.filter.accepts_task(task) {
            return UNSELECTED;
        }
        self.task_classes.number(self.keys.iter().map(|key| key.of_task(task)).collect()).0
    }

    fn classify_new_sites(&mut self, recording: &Recording) {
        let catalog = &recording.catalog;
        self.stacks.catch_up(catalog);
        for (id, site) in catalog.sites.iter().enumerate().skip(self.class_of_site.len()) {
            let layer = site.shape.kind.layer();
            let is_wanted = !site.shape.kind.is_free() && (self.layers.is_empty() || self.layers.contains(&layer));
            if !is_wanted || !self.filter.accepts_site(site, catalog, &self.stacks) {
                self.class_of_site.push(UNSELECTED);
                continue;
            }
            let learned = self.findings.cache_of(site).filter(|_| site.cache.is_none());
            let named = learned.map(|name| Site { cache: Some(name.clone()), ..site.clone() });
            let values = self
                .keys
                .iter()
                .map(|key| key.of_site(named.as_ref().unwrap_or(site), catalog, &self.stacks))
                .collect();
            let (class, is_new) = self.site_classes.number((layer, values));
            self.class_of_site.push(class);
            if is_new {
                self.examples.push(id as SiteId);
                if !self.looks_past_sites {
                    self.number(Group { site_class: class, ..Group::default() });
                }
            } else if self.examples[class as usize] == 0 {
                // Site 0 is a placeholder, and a poor example.
                self.examples[class as usize] = id as SiteId;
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
    pub fn example(&self, group: GroupId) -> SiteId {
        self.examples[self.groups.values[group as usize].site_class as usize]
    }

    /// Null unless `key` is one of those that the groups were made with.
    pub fn value(&self, group: GroupId, key: Key) -> Value {
        let group = self.groups.values[group as usize];
        match (self.keys.iter().position(|known| *known == key), key.scope()) {
            (None, _) => Value::Null,
            (Some(at), Scope::Site) => self.site_classes.values[group.site_class as usize].1[at].clone(),
            (Some(at), Scope::Task) => self.task_classes.values[group.task_class as usize][at].clone(),
            (Some(_), Scope::Event) => key.of_event(group.cpu, self.zones.get(usize::from(group.zone)), group.address),
        }
    }
}
