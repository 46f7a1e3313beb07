//! `kmem leaks`: what keeps growing, told apart from caches and process memory.

mod suppressions;
mod verdict;

pub use suppressions::Suppressions;

use super::summary::{BYTES, COUNT};
use super::{meminfo, trust};
use crate::analysis::{Allocation, Analysis, Fate, Moment, Observer, Query, Release, Row, Rows, Scene, Timeline};
use crate::error::Result;
use crate::key::{Key, MemoryKind};
use crate::model::{Event, Layer, Replay};
use crate::report::{Audience, Column, Layout, Report, Section, Table, Unit, Value};
use crate::units::{SECOND, counted, duration, size};
use hashbrown::HashMap;
use std::collections::BTreeMap;
use verdict::{Facts, Judgement, Verdict};

/// A row's values begin with these.
const KEYS: [Key; 4] = [Key::Caller, Key::Stack, Key::Kind, Key::Module];
const SCATTERED_STACKS: usize = 8;
const SLICES: usize = 64;
const SPARKLINE_POINTS: usize = 16;
/// People see this many suspects for each allocator, unless they ask for more.
const SHOWN_SUSPECTS: usize = 5;

#[derive(Default)]
pub struct Request {
    pub query: Query,
    /// Rows are split by these too.
    pub more_keys: Vec<Key>,
    pub suppressions: Suppressions,
    pub limit: Option<usize>,
}

pub struct Watcher {
    pub rows: Rows,
    timeline: Timeline,
    /// By row.
    missed: Vec<u64>,
    /// By row: the sum of lifetimes times bytes, over all that was released.
    byte_lifetimes: Vec<u128>,
    traced: Rows,
}

impl Watcher {
    pub fn new(more_keys: &[Key]) -> Watcher {
        let keys = Key::union(&KEYS, more_keys);
        Watcher {
            rows: Rows::new([keys.clone(), keys]),
            timeline: Timeline::new(SLICES),
            missed: Vec::new(),
            byte_lifetimes: Vec::new(),
            traced: meminfo::rows(),
        }
    }
}

impl Observer for Watcher {
    fn before_batch(&mut self, scene: &Scene) {
        self.rows.before_batch(scene);
        self.traced.before_batch(scene);
        self.timeline.prepare(self.rows.count(), scene.span.0);
        self.missed.resize(self.rows.count(), 0);
        self.byte_lifetimes.resize(self.rows.count(), 0);
    }

    #[inline(always)]
    fn born(&mut self, event: &Event, allocation: &Allocation) -> u64 {
        self.timeline.add(event.time, self.rows.row_of(allocation.group), allocation.amount.bytes);
        self.traced.born(event, allocation);
        self.rows.born(event, allocation)
    }

    #[inline(always)]
    fn released(&mut self, event: &Event, release: &Release) {
        let row = self.rows.row_of(release.group);
        self.timeline.remove(event.time, row, release.amount.bytes);
        self.byte_lifetimes[row] = self.byte_lifetimes[row]
            .wrapping_add(u128::from(event.time - release.stamp) * u128::from(release.amount.bytes));
        if release.fate == Some(Fate::Missed) {
            self.missed[row] += release.amount.count;
        }
        self.traced.released(event, release);
        self.rows.released(event, release);
    }
}

struct Finding {
    layer: Layer,
    values: Vec<Value>,
    count: u64,
    bytes: u64,
    oldest_age: Option<u64>,
    trend: Value,
    judgement: Judgement,
    /// Orders the rows of one verdict.
    weight: u128,
}

pub struct Outcome {
    pub report: Report,
    /// Of whichever allocator has more: the two are never added.
    pub suspect_bytes: u64,
}

pub fn report(input: &mut dyn Replay, request: &Request) -> Result<Outcome> {
    let mut watcher = Watcher::new(&request.more_keys);
    let keys = watcher.rows.keys[0].clone();
    let analysis = Analysis::run(input, &request.query, &keys, &mut watcher)?;
    watcher.conclude(&analysis, request)
}

impl Watcher {
    pub fn conclude(&mut self, analysis: &Analysis, request: &Request) -> Result<Outcome> {
        let layers = analysis.layers()?;
        let mut report = Report::new(trust::assess(analysis, &layers));
        self.timeline.reach(analysis.span().1);
        let (suppressed, mut findings): (Vec<_>, Vec<_>) = self
            .findings(analysis, &layers)
            .into_iter()
            .partition(|finding| request.suppressions.covers(finding.values[1].as_list(), finding.values[3].as_text()));
        findings
            .sort_by_key(|finding| (finding.judgement.verdict, finding.layer as u8, std::cmp::Reverse(finding.weight)));
        let suspect_bytes = |findings: &[Finding]| {
            let of = |layer| {
                findings
                    .iter()
                    .filter(|finding| finding.layer == layer && finding.judgement.verdict.is_suspect())
                    .map(|finding| finding.bytes)
                    .sum()
            };
            u64::max(of(Layer::Page), of(Layer::Slab))
        };
        let totals = [("suspect_bytes", suspect_bytes(&findings)), ("suppressed_bytes", suspect_bytes(&suppressed))];
        let facts = Table::facts(totals.map(|(key, bytes)| (Column::new(key, "", Unit::Bytes), bytes.into())));
        report.add(Section::new(&[], "", Layout::Facts, facts).only_for(Audience::Programs), false);
        report.add(Section::prose(headline(analysis, &findings, totals[1].1)), false);
        for &layer in &layers {
            let of_layer: Vec<&Finding> = findings.iter().filter(|finding| finding.layer == layer).collect();
            let (suspects, others) =
                of_layer.split_at(of_layer.partition_point(|finding| finding.judgement.verdict.is_suspect()));
            let table = self.table(suspects, Audience::People).limited(request.limit.unwrap_or(SHOWN_SUSPECTS));
            let cards = Section::new(&["suspects"], format!("{}: suspects", layer.things()), Layout::Cards, table);
            report.sections.extend((!suspects.is_empty()).then(|| cards.only_for(Audience::People)));
            report.sections.extend(set_aside(layer, others));
        }
        let all = self
            .table(&findings.iter().collect::<Vec<_>>(), Audience::Programs)
            .limited(request.limit.unwrap_or(usize::MAX));
        report.add(Section::new(&["leaks"], "", Layout::Plain, all).only_for(Audience::Programs), true);
        let named = layers.iter().flat_map(|&layer| self.rows.ranked(layer, Moment::Live)).map(|row| row.example);
        trust::explain_callers(analysis, named, &mut report.trust);
        if layers.contains(&Layer::Page)
            && analysis.query.window != Default::default()
            && !analysis.recording.snapshots("vmallocinfo").is_empty()
        {
            report.trust.warnings.push(
                "vmalloc was not checked: its snapshots cover the whole recording, and not a --time window.".to_owned(),
            );
        }
        trust::explain_keys(analysis, &self.rows.keys[0], &mut report.trust);
        Ok(Outcome { report, suspect_bytes: totals[0].1 })
    }

    fn findings(&self, analysis: &Analysis, layers: &[Layer]) -> Vec<Finding> {
        let (start, end) = analysis.span();
        // By row: the age of the oldest, and the sum of ages times bytes.
        let mut ages = vec![(0, 0u128); self.rows.count()];
        analysis.each_live(|held| {
            let (sum, age) = (&mut ages[self.rows.row_of(held.group)], end.saturating_sub(held.stamp));
            *sum = (sum.0.max(age), sum.1.saturating_add(u128::from(age) * u128::from(held.bytes)));
        });
        let mut findings = Vec::new();
        for &layer in layers {
            let mut callers: HashMap<&Value, (u64, u64)> = HashMap::new();
            for row in self.rows.ranked(layer, Moment::Total) {
                let counts = callers.entry(&row.values[0]).or_default();
                *counts = (counts.0 + row.tally.live.count, counts.1 + self.missed[row.number]);
            }
            let finding = |row: Row| self.finding(layer, &row, ages[row.number], callers[&row.values[0]], end - start);
            let mut of_layer: Vec<(usize, Finding)> =
                self.rows.ranked(layer, Moment::Live).into_iter().map(|row| (row.number, finding(row))).collect();
            self.find_scattered_leaks(&mut of_layer, end - start);
            findings.extend(of_layer.into_iter().map(|(_, finding)| finding));
        }
        for change in
            meminfo::vmalloc_growth(analysis, &self.traced).into_iter().filter(|change| !change.is_kernel_stacks())
        {
            let (caller, bytes) = (crate::model::Name::from(&*change.caller), change.untraced());
            let module = change.module.as_deref().unwrap_or("[kernel]");
            let mut values = vec![
                caller.clone().into(),
                Value::List([caller].into()),
                MemoryKind::Vmalloc.name().into(),
                module.into(),
            ];
            values.resize(self.rows.keys[0].len(), Value::Null);
            let evidence = "not traced: /proc/vmallocinfo has this much more at the end than at the start".to_owned();
            let bytes_per_second = (u128::from(bytes) * u128::from(SECOND) / u128::from((end - start).max(1))) as u64;
            let judgement = Judgement { verdict: Verdict::VmallocGrowth, evidence, bytes_per_second };
            let count = change.areas.max(0) as u64;
            findings.push(Finding {
                layer: Layer::Page,
                values,
                count,
                bytes,
                oldest_age: None,
                trend: Value::Null,
                judgement,
                weight: bytes.into(),
            });
        }
        findings
    }

    /// `findings` come with their rows' numbers.
    fn find_scattered_leaks(&self, findings: &mut [(usize, Finding)], length: u64) {
        let mut by_caller: HashMap<Value, Vec<&mut (usize, Finding)>> = HashMap::new();
        for found in findings.iter_mut().filter(|(_, finding)| finding.judgement.verdict == Verdict::FilledOnce) {
            by_caller.entry(found.1.values[0].clone()).or_default().push(found);
        }
        // A driver that fills a few pools one after another is not this.
        for stacks in by_caller.into_values().filter(|stacks| stacks.len() >= SCATTERED_STACKS) {
            let mut floors = vec![0u64; self.timeline.levels(0).count()];
            stacks.iter().for_each(|(row, _)| {
                floors
                    .iter_mut()
                    .zip(self.timeline.levels(*row))
                    .for_each(|(sum, level)| *sum = sum.wrapping_add(level.floor))
            });
            let evidence = format!(
                "its caller grows steadily over {} stacks, which hold {} together",
                stacks.len(),
                size(floors[floors.len() - 1])
            );
            for (_, finding) in stacks.into_iter().filter(|_| verdict::grows_together(&floors)) {
                let bytes_per_second =
                    (u128::from(finding.bytes) * u128::from(SECOND) / u128::from(length.max(1))) as u64;
                (finding.judgement, finding.weight) = (
                    Judgement { verdict: Verdict::Growing, evidence: evidence.clone(), bytes_per_second },
                    bytes_per_second.into(),
                );
            }
        }
    }

    fn finding(
        &self,
        layer: Layer,
        row: &Row,
        (oldest_age, byte_ages): (u64, u128),
        caller_counts: (u64, u64),
        length: u64,
    ) -> Finding {
        let (live, levels) = (row.amount, || self.timeline.levels(row.number));
        let judgement = verdict::judge(&Facts {
            layer,
            kind: MemoryKind::named(row.values[2].as_text()),
            stack: row.values[1].as_list(),
            floors: levels().map(|level| level.floor).chain([live.bytes]).collect(),
            slice_length: self.timeline.slice_length,
            recording_length: length,
            live_count: live.count,
            freed_count: row.tally.total.count - live.count - self.missed[row.number],
            caller_counts,
            oldest_age,
            mean_lifetime: (self.byte_lifetimes[row.number]
                / u128::from(row.tally.total.bytes.wrapping_sub(live.bytes).max(1))) as u64,
            mean_age: (byte_ages / u128::from(live.bytes.max(1))) as u64,
        });
        let trend = Value::thinned(&levels().map(|level| level.last).collect::<Vec<_>>(), SPARKLINE_POINTS);
        let weight = if judgement.verdict == Verdict::Growing { judgement.bytes_per_second.into() } else { byte_ages };
        Finding {
            layer,
            values: row.values.to_vec(),
            count: live.count,
            bytes: live.bytes,
            oldest_age: Some(oldest_age),
            trend,
            judgement,
            weight,
        }
    }

    fn table(&self, findings: &[&Finding], audience: Audience) -> Table {
        let for_programs = |column: Column| column.only_for(Audience::Programs);
        let mut columns = vec![Column::new("verdict", "Verdict", Unit::Name)];
        columns.extend(self.rows.keys[0].iter().map(|&key| {
            if key == Key::Kind { for_programs(key.column(Layer::Page)) } else { key.column(Layer::Page) }
        }));
        columns.extend([
            for_programs(COUNT),
            BYTES,
            Column::new("bytes_per_second", "Rate", Unit::Rate),
            Column::new("trend", "Trend", Unit::Bytes),
            for_programs(Column::new("oldest_ns", "", Unit::Duration)),
            Column::new("evidence", "Evidence", Unit::Sentence),
            for_programs(Column::new("allocator", "", Unit::Name)),
        ]);
        let row = |finding: &&Finding| {
            let Judgement { verdict, evidence, bytes_per_second } = &finding.judgement;
            let mut row = vec![if audience == Audience::People { verdict.words() } else { verdict.name() }.into()];
            row.extend(finding.values.iter().cloned());
            row.extend([
                finding.count.into(),
                finding.bytes.into(),
                Some(*bytes_per_second).filter(|&rate| rate > 0 || audience == Audience::Programs).into(),
                finding.trend.clone(),
                finding.oldest_age.into(),
            ]);
            row.extend([evidence.as_str().into(), finding.layer.name().into()]);
            row
        };
        Table::new(&columns, findings.iter().map(row))
    }
}

fn headline(analysis: &Analysis, findings: &[Finding], suppressed: u64) -> String {
    let length = duration(analysis.span().1 - analysis.span().0);
    let growing = findings.iter().filter(|finding| finding.judgement.verdict == Verdict::Growing).count();
    let mut text = match findings.first().filter(|_| growing > 0) {
        Some(worst) => format!(
            "{} grew steadily in these {length}. The likeliest leak is {}, at {}/s.",
            counted(growing as u64, "stack"),
            worst.values[0].as_text(),
            size(worst.judgement.bytes_per_second)
        ),
        None => {
            format!("Apart from caches and process memory, nothing that was traced grew steadily in these {length}.")
        }
    };
    if let Some(most) = findings.iter().find(|finding| finding.judgement.verdict == Verdict::VmallocGrowth) {
        text += &format!(" {} holds {} more in vmalloc than at the start.", most.values[0].as_text(), size(most.bytes));
    }
    if let Some(most) =
        findings.iter().find(|finding| finding.judgement.verdict == Verdict::FilledOnce && finding.bytes >= 64 << 10)
    {
        text += &format!(" {} took {} and kept it.", most.values[0].as_text(), size(most.bytes));
    }
    if suppressed > 0 {
        text += &format!(" {} is suppressed.", size(suppressed));
    }
    text
}

fn set_aside(layer: Layer, findings: &[&Finding]) -> Option<Section> {
    let mut sums: BTreeMap<(Verdict, &str), (u64, &Finding)> = BTreeMap::new();
    for finding in findings {
        let (bytes, largest) =
            sums.entry((finding.judgement.verdict, finding.values[2].as_text())).or_insert((0, finding));
        *bytes += finding.bytes;
        *largest = if finding.bytes > largest.bytes { finding } else { largest };
    }
    let columns = [
        Column::new("verdict", "Verdict", Unit::Name),
        Key::Kind.column(layer),
        BYTES,
        Column::new("caller", "Largest caller", Unit::Name),
    ];
    let rows = sums.iter().map(|((verdict, kind), (bytes, largest))| {
        vec![verdict.words().into(), (*kind).into(), (*bytes).into(), largest.values[0].clone()]
    });
    let section = Section::new(
        &["set_aside"],
        format!("{}: still held, but not suspect", layer.things()),
        Layout::Plain,
        Table::new(&columns, rows),
    );
    (!findings.is_empty()).then(|| section.only_for(Audience::People))
}
