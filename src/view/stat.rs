//! `kmem stat`: the totals, and who asked for them.

use super::groups::{self, TableRequest};
use super::{summary, trust};
use crate::analysis::{Allocation, Analysis, Moment, Observer, Query, Release, Rows, Scene};
use crate::error::Result;
use crate::key::Key;
use crate::model::{Event, Layer, Replay, SiteId};
use crate::report::{Audience, Report};

#[derive(Debug, Clone, Default)]
pub struct Request {
    pub query: Query,
    pub moment: Moment,
    /// The first is the report's groups.
    pub tables: Vec<TableRequest>,
    /// The seven lines are the CSV.
    pub summary_first: bool,
}

#[derive(Default)]
struct Watcher {
    /// One set of rows for each table.
    tables: Vec<Rows>,
    /// The site and CPU of the batch's slab allocations.
    slab_requests: Vec<(SiteId, u16)>,
    cross_node: u64,
}

impl Observer for Watcher {
    fn before_batch(&mut self, scene: &Scene) {
        self.tables.iter_mut().for_each(|rows| rows.before_batch(scene));
    }

    #[inline(always)]
    fn born(&mut self, event: &Event, allocation: &Allocation) -> u64 {
        if allocation.layer == Layer::Slab {
            self.slab_requests.push((event.shape.site, event.cpu));
        }
        self.tables.iter_mut().fold(event.time, |_, rows| rows.born(event, allocation))
    }

    #[inline(always)]
    fn released(&mut self, event: &Event, release: &Release) {
        self.tables.iter_mut().for_each(|rows| rows.released(event, release));
    }

    fn after_batch(&mut self, scene: &Scene) -> Result<()> {
        let recording = scene.recording;
        let is_cross = |&(site, cpu): &(SiteId, u16)| {
            let asked = recording.catalog.sites[site as usize].node;
            asked.is_some_and(|asked| recording.machine.cpu_nodes.get(&cpu).is_some_and(|&own| own != asked))
        };
        self.cross_node += self.slab_requests.drain(..).filter(is_cross).count() as u64;
        Ok(())
    }
}

pub fn report(input: &mut dyn Replay, request: &Request) -> Result<Report> {
    let rows = |table: &TableRequest| Rows::new(Layer::ALL.map(|layer| table.grouping.keys(layer)));
    let mut watcher = Watcher { tables: request.tables.iter().map(rows).collect(), ..Watcher::default() };
    let keys: Vec<Key> = watcher.tables.iter().flat_map(|rows| rows.keys.concat()).collect();
    let analysis = Analysis::run(input, &request.query, &keys, &mut watcher)?;
    let layers = analysis.layers()?;
    let mut report = Report::new(trust::assess(&analysis, &layers));
    let mut named = Vec::new();
    // As in perf kmem, slab comes first.
    for &layer in layers.iter().rev() {
        report.add(summary::facts(&analysis, layer), false);
        for (index, (table, rows)) in request.tables.iter().zip(&watcher.tables).enumerate() {
            let is_groups = index == 0;
            let name = if is_groups { "groups" } else { "allocations" };
            let section =
                groups::section(&analysis, rows, table, [layer.name(), name], layer, request.moment, &mut named);
            report.add(section, is_groups && !request.summary_first);
        }
        let has_no_other = request.tables.is_empty() && !request.summary_first;
        if layer == Layer::Slab {
            report.add(summary::slab_bytes(&analysis, watcher.cross_node), false);
        }
        report.add(
            summary::seven_lines(&analysis, layer),
            request.summary_first || (has_no_other && layers == [Layer::Slab]),
        );
        if layer == Layer::Page {
            report.add(summary::orders(&analysis, request.moment), has_no_other);
        }
    }
    report.main_sections.reverse();
    report.sections.extend(summary::audit(&analysis.recording).map(|audit| audit.only_for(Audience::Programs)));
    trust::explain_callers(&analysis, named, &mut report.trust);
    trust::explain_keys(&analysis, &keys, &mut report.trust);
    Ok(report)
}
