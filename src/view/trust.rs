//! How far a report can be trusted: a line for each thing that is worth saying, and no more.

use crate::analysis::{Analysis, GroupId, Moment};
use crate::key::{CGROUPS_HINT, Key, STACKS_HINT};
use crate::model::{Audit, Layer, SiteId};
use crate::report::Trust;
use crate::units::{commas, counted, size};

/// Reading the counters is not one instant, and a few paths skip one or the other.
const AUDIT_SLACK_FRAMES: u64 = 64;

/// `layers` are the allocators that the report is about.
pub fn assess(analysis: &Analysis, layers: &[Layer]) -> Trust {
    let recording = &analysis.recording;
    let mut warnings = recording.warnings.clone();
    let consequence = "so totals are too low, and memory that looks live may have been freed";
    if recording.lost > 0 {
        let share = 100.0 * recording.lost as f64 / (recording.lost as f64 + recording.events as f64);
        let bound = if recording.lost_uncounted { "At least " } else { "" };
        let events = counted(recording.lost, "event");
        // Some kernels drop a few however much room there is.
        warnings.push(if share < 0.01 && !recording.lost_uncounted {
            format!("{events} (under 0.01%) could not be recorded, so a little that looks live may have been freed.")
        } else {
            format!(
                "{bound}{events} ({share:.*}%) could not be recorded, {consequence}. Record with larger buffers \
                 (-m, or -b for trace-cmd).",
                if share < 0.1 { 2 } else { 1 }
            )
        });
    } else if recording.lost_uncounted {
        warnings.push(format!("An unknown number of events is missing, {consequence}."));
    }
    for layer in analysis.query.layers.iter().filter(|layer| !recording.has(**layer)) {
        warnings.push(format!("The recording has no {0} events. Record with --{0} to get them.", layer.name()));
    }
    for &layer in layers {
        let missed = analysis.totals(layer).missed;
        warnings.extend((missed.bytes > 0).then(|| match layer {
            Layer::Page => format!(
                "{} of pages were allocated again with no free seen. They count as missed frees, not as \
                 live.",
                size(missed.bytes)
            ),
            Layer::Slab => format!(
                "{} ({}) had no free before being allocated again. Bulk frees have no tracepoint, so \
                 others that look live may be free too.",
                counted(missed.count, "slab object"),
                size(missed.bytes)
            ),
        }));
    }
    if layers.contains(&Layer::Page) {
        if recording.machine.sample_shift > 0 {
            warnings.push(format!(
                "Page figures are estimates, scaled up from one frame in {}. Small ones, and totals of \
                 pages that are reused often, are rough.",
                commas(1 << recording.machine.sample_shift)
            ));
        }
        if recording.machine.page_pointers {
            warnings.push(
                "This kernel's events have page pointers instead of frame numbers, so split blocks \
                 cannot be followed: a block counts as freed with its first page."
                    .to_owned(),
            );
        }
        let audit = recording.audit.filter(|_| recording.lost == 0 && !recording.lost_uncounted);
        warnings.extend(audit.iter().flat_map(|audit| audit_findings(audit, recording.machine.page_size)));
    }
    Trust {
        lost_events: (!recording.lost_uncounted).then_some(recording.lost),
        complete: recording.complete,
        warnings,
        selection: analysis.query.wording.clone(),
    }
}

fn audit_findings(audit: &Audit, page_size: u64) -> impl Iterator<Item = String> + use<> {
    let shortfall = |counted: u64, traced: u64| {
        Some(counted.saturating_sub(traced)).filter(|&missing| missing > AUDIT_SLACK_FRAMES + counted / 100)
    };
    let frees = shortfall(audit.pgfree, audit.traced_frees).map(|missing| {
        format!(
            "/proc/vmstat counts {} freed pages, {} more than were traced, so events went missing unreported. \
             Another tracer, or a BPF program on these tracepoints, can do that.",
            commas(audit.pgfree),
            commas(missing)
        )
    });
    let allocs = shortfall(audit.pgalloc, audit.traced_allocs).map(|missing| {
        format!(
            "/proc/vmstat counts {} more allocated than was traced. The bulk allocator (vmalloc, network \
             page pools) has no tracepoint, so its pages are not in this report.",
            size(missing.saturating_mul(page_size))
        )
    });
    frees.into_iter().chain(allocs)
}

/// For a report that names the callers of `sites`: says why, if it cannot.
pub fn explain_callers(analysis: &Analysis, sites: impl IntoIterator<Item = SiteId>, trust: &mut Trust) {
    let (recording, mut stackless, mut cut_short, mut nameless) = (&analysis.recording, false, false, false);
    for site in sites {
        let site = &recording.catalog.sites[site as usize];
        stackless |= site.stack == 0 && site.call_site.is_none();
        cut_short |= site.stack != 0 && analysis.groups.stacks.caller_frame(site, &recording.catalog).is_none();
        nameless |= analysis.groups.stacks.lacks_symbol(site, &recording.catalog);
    }
    if stackless && !recording.holds.stacks {
        trust.warnings.push(format!("The recording has no stacks, so callers are unknown. {STACKS_HINT}"));
    }
    if cut_short {
        trust.warnings.push(
            "Some stacks end inside the allocator, so their callers are unknown. Record deeper stacks (--max-stack)."
                .to_owned(),
        );
    }
    if nameless && !analysis.query.style.raw_ip {
        let what = match recording.catalog.frames.iter().any(|frame| frame.symbol.is_some()) {
            true => "Some callers have no symbol, and are shown as addresses.",
            false => "There are no symbols, so callers are addresses, and may lie inside the allocator.",
        };
        let why = recording.why_nameless.as_ref().map_or(String::new(), |why| format!(" {why}"));
        trust.warnings.push(format!("{what}{why} Pass --kallsyms a copy of /proc/kallsyms from the recorded boot."));
    }
}

pub fn explain_all_callers(analysis: &Analysis, trust: &mut Trust) {
    let examples = (0..analysis.groups.count() as GroupId).map(|group| analysis.groups.example(group));
    // Site 0 is there even if no event has it.
    let may_be_used = !analysis.recording.holds.stacks && analysis.totals(Layer::Page).sum(Moment::Total).count > 0;
    explain_callers(analysis, examples.filter(|&site| site != 0 || may_be_used), trust);
}

/// Says what to record for those of `keys` that the recording cannot fill.
pub fn explain_keys(analysis: &Analysis, keys: &[Key], trust: &mut Trust) {
    let (recording, asks) = (&analysis.recording, |key| keys.contains(&key));
    let (zones, filter) = (&recording.machine.zones, &analysis.query.filter);
    let has_names = recording.catalog.frames.iter().any(|frame| frame.symbol.is_some());
    let gaps = [
        (asks(Key::Cgroup) && !recording.holds.cgroups, format!("The recording has no cgroups. {CGROUPS_HINT}")),
        (
            asks(Key::Node) && zones.is_empty(),
            "The recording has no map of nodes. Record with kmem record or perf record.".to_owned(),
        ),
        (
            asks(Key::Zone) && zones.iter().all(|zone| zone.name.is_empty()),
            "The recording has no map of zones. Record with kmem record.".to_owned(),
        ),
        (asks(Key::Cache) && !recording.holds.slab, "Only slab objects have a cache. Record with --slab.".to_owned()),
        (
            (asks(Key::Kind) || !filter.kinds.is_empty())
                && analysis.totals(Layer::Page).sum(Moment::Total).count > 0
                && !(recording.holds.stacks && has_names),
            format!(
                "Without stacks and symbols, kinds are guessed from the flags. {}",
                if recording.holds.stacks { "Pass --kallsyms." } else { STACKS_HINT }
            ),
        ),
        (
            !has_names && (!filter.focus.is_empty() || !filter.ignore.is_empty()),
            "There are no symbols for --focus or --ignore to match. Pass --kallsyms.".to_owned(),
        ),
        (
            filter.is_set() && Layer::ALL.iter().all(|&layer| analysis.totals(layer).summary()[0].1.count == 0),
            "No allocation passes the filters.".to_owned(),
        ),
    ];
    trust.warnings.extend(gaps.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text));
}
