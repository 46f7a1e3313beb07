//! Files from `/proc` that a recording keeps, for what the tracepoints cannot tell.

use super::host;
use super::module_history::History;
use crate::kernel::{functions, procfs};
use crate::model::Snapshot;
use crate::sys::system;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::io::{BufRead, BufReader};

fn snapshot(name: &str, text: String) -> Snapshot {
    Snapshot { time: system::now(), name: name.to_owned(), text }
}

/// The cheap ones, which are taken again and again.
pub fn counters() -> Vec<Snapshot> {
    let read = |name| host::read(format!("/proc/{name}"));
    // MemFree leaves out the free pages that each CPU keeps at hand, which can be tens of megabytes.
    let at_hand: u64 = procfs::counters(&read("zoneinfo").unwrap_or_default())
        .filter(|(name, _)| *name == "count")
        .map(|(_, pages)| pages)
        .sum();
    let meminfo =
        read("meminfo").map(|text| format!("{text}\nPerCpuFree: {} kB", at_hand * system::page_size() as u64 / 1024));
    let texts = [("meminfo", meminfo), ("vmstat", read("vmstat")), ("buddyinfo", read("buddyinfo"))];
    texts.into_iter().filter_map(|(name, text)| Some(snapshot(name, text?))).collect()
}

/// Lines of caller, module (or `-`), areas and pages. Only root can read this.
pub fn vmalloc_by_caller(history: &History) -> Option<Snapshot> {
    let mut callers: BTreeMap<(String, String), (u64, u64)> = BTreeMap::new();
    for line in BufReader::new(std::fs::File::open("/proc/vmallocinfo").ok()?).lines().map_while(Result::ok) {
        let words: Vec<&str> = line.split_whitespace().collect();
        let Some(pages) = words.iter().find_map(|word| word.strip_prefix("pages=")?.parse::<u64>().ok()) else {
            continue;
        };
        let printed = words
            .get(2)
            .and_then(|word| word.split('+').next())
            .filter(|name| !name.contains('='))
            .unwrap_or("[unknown]");
        // The kernel prints a bare address once the module is gone.
        let remembered = crate::units::parse_integer(printed).and_then(|address| history.find_ever(address));
        let module = remembered
            .and_then(|symbol| symbol.module.map(str::to_owned))
            .or_else(|| functions::module_name(words.get(3)?));
        let caller = functions::bare(remembered.map_or(printed, |symbol| symbol.name));
        let sum = callers.entry((caller.to_owned(), module.unwrap_or_else(|| "-".to_owned()))).or_default();
        *sum = (sum.0 + 1, sum.1 + pages);
    }
    let mut text = String::new();
    for ((caller, module), (areas, pages)) in callers {
        let _ = writeln!(text, "{caller} {module} {areas} {pages}");
    }
    Some(snapshot("vmallocinfo", text))
}
