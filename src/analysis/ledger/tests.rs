//! Holds the ledger to a model that is too simple to be wrong.

use crate::analysis::{Analysis, Moment, Query};
use crate::model::{Batch, Event, Interner, Kind, Layer, Machine, MigrateType, Shape};
use serde_json::json;
use std::collections::{BTreeMap, HashMap};

fn event(kind: Kind, address: u64, order: u8, migrate: MigrateType) -> Event {
    Event { address, shape: Shape { kind, order, migrate, ..Shape::default() }, ..Event::default() }
}

fn analyse(machine: &Machine, events: &[Event], batch_size: usize) -> Analysis {
    let mut analysis = Analysis::new(machine, &Query::default(), &[]);
    let mut batch = Batch { tasks: vec![Default::default()], ..Batch::default() };
    Interner::default().hand_over(&mut batch.definitions);
    for events in events.chunks(batch_size) {
        batch.events = events.to_vec();
        analysis.feed(&mut batch, &mut ()).unwrap();
    }
    analysis
}

/// In the form of the reference collection's expected values.
fn outcome(analysis: &Analysis) -> serde_json::Value {
    let totals = analysis.totals(Layer::Page);
    let summary = totals.summary().map(|(key, amount)| (key, json!({"count": amount.count, "bytes": amount.bytes})));
    let orders = |moment| {
        cells(totals.orders(moment).map(|(order, migrate, sum)| ((order, migrate.name()), (sum.count, sum.bytes))))
    };
    json!({
        "page_size": analysis.recording.machine.page_size,
        "summary": BTreeMap::from(summary),
        "peak_bytes": totals.peak_bytes,
        "orders": orders(Moment::Total),
        "orders_live": orders(Moment::Live),
    })
}

fn cells<'a>(parts: impl Iterator<Item = ((u8, &'a str), (u64, u64))>) -> Vec<serde_json::Value> {
    let mut sums: BTreeMap<_, (u64, u64)> = BTreeMap::new();
    for (cell, (count, bytes)) in parts {
        let sum = sums.entry(cell).or_default();
        *sum = (sum.0 + count, sum.1 + bytes);
    }
    let cell = |((order, migrate), (count, bytes))| json!({"order": order, "migratetype": migrate, "count": count, "bytes": bytes});
    sums.into_iter().map(cell).collect()
}

fn naive(events: &[Event], page_size: u64) -> serde_json::Value {
    let mut owners: HashMap<u64, usize> = HashMap::new();
    // For each allocation: its shape, the frames that it still owns, and whether it lost any unfreed.
    let mut allocations: Vec<(Shape, u64, bool)> = Vec::new();
    let keys = ["allocs", "frees", "alloc_freed", "alloc_only", "free_only", "failures", "missed_frees"];
    let mut lines = BTreeMap::from(keys.map(|key| (key, (0, 0))));
    let mut add = |key, count: u64, frames: u64| {
        let line = lines.get_mut(key).unwrap();
        *line = (line.0 + count, line.1 + frames * page_size);
    };
    let mut peak = 0;
    for event in events {
        let size = 1 << event.shape.order;
        let frames = event.address..event.address + size;
        if event.shape.kind == Kind::PageFree {
            let owned =
                frames.filter_map(|frame| owners.remove(&frame)).map(|owner| allocations[owner].1 -= 1).count() as u64;
            add("frees", 1, size);
            add("alloc_freed", 0, owned);
            add("free_only", u64::from(owned == 0), size - owned);
            continue;
        }
        add("allocs", 1, size);
        if event.shape.kind == Kind::PageFailure {
            add("failures", 1, size);
            continue;
        }
        for frame in frames {
            if let Some(owner) = owners.insert(frame, allocations.len()) {
                allocations[owner] = (allocations[owner].0, allocations[owner].1 - 1, true);
                add("missed_frees", 0, 1);
            }
        }
        allocations.push((event.shape, size, false));
        peak = peak.max(owners.len() as u64);
    }
    for &(_, left, lost) in &allocations {
        add(
            if left > 0 {
                "alloc_only"
            } else if lost {
                "missed_frees"
            } else {
                "alloc_freed"
            },
            1,
            left,
        );
    }
    let cell = |shape: &Shape| (shape.order, shape.migrate.name());
    let summary: BTreeMap<_, _> =
        lines.iter().map(|(key, (count, bytes))| (key, json!({"count": count, "bytes": bytes}))).collect();
    json!({
        "page_size": page_size,
        "summary": summary,
        "peak_bytes": peak * page_size,
        "orders": cells(allocations.iter().map(|(shape, ..)| (cell(shape), (1, page_size << shape.order)))),
        "orders_live": cells(allocations.iter().filter(|a| a.1 > 0).map(|(shape, left, _)| (cell(shape), (1, left * page_size)))),
    })
}

fn random_story(random: &mut fastrand::Rng, length: usize) -> Vec<Event> {
    let (span, base) = (1 << if length > 1000 { 26 } else { random.u8(4..20) }, random.u64(..1 << 52) & !0xffff);
    let highest_order = random.u8(0..11);
    let mut story = Vec::new();
    for _ in 0..length {
        let kind = [Kind::PageAlloc, Kind::PageFree, Kind::PageFailure][random.usize(..21) / 10];
        let mut order = if random.bool() { 0 } else { random.u8(..=highest_order) };
        if kind == Kind::PageFree && random.u16(..600) == 0 {
            order = 15;
        }
        let earlier: Option<&Event> = story.get(random.usize(..=story.len())).filter(|_| random.bool());
        let address = earlier.map_or(base + random.u64(..span), |earlier| earlier.address);
        let address = if random.u8(..10) == 0 { address } else { address >> order << order };
        let migrate = if kind == Kind::PageFree { MigrateType::Unmovable } else { MigrateType::ALL[random.usize(..5)] };
        story.push(event(kind, address, order, migrate));
    }
    story
}

#[test]
fn random_stories_match_the_naive_model_and_its_sums() {
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        // The long ones make the ledger collect its empty leaves.
        let story = random_story(&mut random, if seed % 30 == 0 { 30_000 } else { 600 });
        let machine = Machine { page_size: 4096 << (seed % 5), ..Machine::default() };
        let found = outcome(&analyse(&machine, &story, random.usize(1..500)));
        assert_eq!(found, naive(&story, machine.page_size), "seed {seed}");
        let sum =
            |keys: &[&str], unit| keys.iter().map(|key| found["summary"][key][unit].as_u64().unwrap()).sum::<u64>();
        for unit in ["count", "bytes"] {
            assert_eq!(sum(&["allocs"], unit), sum(&["alloc_freed", "alloc_only", "failures", "missed_frees"], unit));
        }
        assert_eq!(sum(&["frees"], "bytes"), sum(&["alloc_freed", "free_only"], "bytes"));
    }
}

#[test]
fn reference_event_lists_give_their_expected_values() {
    for list in crate::needs::reference_files("corpus", ".events.tsv.zst").unwrap_or_default() {
        let expected = std::fs::read(list.to_str().unwrap().replace(".events.tsv.zst", ".expected.json")).unwrap();
        let mut expected: serde_json::Value = serde_json::from_slice(&expected).unwrap();
        for table in ["orders", "orders_live"] {
            let place = |cell: &serde_json::Value| (cell["order"].as_u64(), cell["migratetype"].to_string());
            expected[table].as_array_mut().unwrap().sort_by_key(place);
        }
        let text = String::from_utf8(zstd::decode_all(std::fs::File::open(&list).unwrap()).unwrap()).unwrap();
        let parse = |line: &str| {
            let fields: Vec<&str> = line.split('\t').collect();
            let address = fields[4].parse::<u64>().ok().filter(|&pfn| pfn != u64::MAX && pfn != u64::from(u32::MAX));
            let kind = match (fields[3], address) {
                ("alloc", Some(_)) => Kind::PageAlloc,
                ("alloc" | "fail", _) => Kind::PageFailure,
                ("free", _) => Kind::PageFree,
                _ => return None,
            };
            let migrate = MigrateType::ALL[[0, 2, 1][fields[6].parse().unwrap_or(0)]];
            Some(event(kind, address.unwrap_or(0), fields[5].parse().unwrap(), migrate))
        };
        let events: Vec<Event> = text.lines().skip(1).filter_map(parse).collect();
        let machine = Machine { page_size: expected["page_size"].as_u64().unwrap(), ..Machine::default() };
        assert_eq!(outcome(&analyse(&machine, &events, 1000)), expected, "{}", list.display());
    }
}
