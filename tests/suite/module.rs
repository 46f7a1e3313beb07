//! A module that allocates in known amounts: `tests/guest/probe.c`.

use crate::support::{json, line, number, rows, sum, warns};
use serde_json::Value;
use std::path::Path;

crate::in_guests!("module", check);

fn pages(report: &Value, key: &str, name: &str) -> u64 {
    sum(&report["page"]["groups"], "bytes", |row| row[key] == name) / 4096
}

fn check(files: &Path) {
    let known = files.join("known.data");
    let (live, total) = (json("stat --live --by caller,module", &known), json("stat --by caller", &known));
    let callers = ["probe_leak", "probe_split", "probe_take", "probe_fail", "other_leak"];
    assert_eq!(callers.map(|name| pages(&live, "caller", name)), [400, 60, 0, 0, 400], "{live}");
    assert_eq!(["probe_split", "probe_take"].map(|name| pages(&total, "caller", name)), [160, 200]);
    assert_eq!(line(&json("stat --focus ^probe_fail$", &known)["page"], "failures"), (5, 5 << 22));
    assert_eq!(
        sum(&live["slab"]["groups"], "bytes", |row| row["caller"] == "probe_leak_objects" && row["module"] == "probe"),
        100 * 256
    );
    let by_module = json("stat --page --live --by module --ignore ^.slab", &known);
    assert_eq!(["probe", "other"].map(|name| pages(&by_module, "module", name)), [470, 410], "{live}");
    assert_eq!(live["lost_events"], 0);

    // Its init function fails, so the module is gone at once.
    let refused = json("stat --live --by module,caller --module probe", files.join("refused.data"));
    let is_honest = |row: &Value| row["caller"] == "probe_init" || row["caller"].as_str().unwrap().starts_with("0x");
    assert!(
        pages(&refused, "module", "probe") >= 10 && rows(&refused["page"]["groups"]).iter().all(is_honest),
        "{refused}"
    );

    let regions = files.join("regions.data");
    let (live, total) =
        (json("stat --live --by caller,cgroup,context,comm", &regions), json("stat --by caller,cgroup", &regions));
    assert_eq!(
        ["probe_fill_pool", "probe_take", "probe_leak"].map(|name| pages(&total, "caller", name)),
        [0, 200, 400]
    );
    assert_eq!(pages(&live, "caller", "probe_take"), 0);
    assert!(line(&live["page"], "free_only").0 < 200 && !warns(&live, "went missing"), "{live}");
    let of = |report: &Value, caller: &str, key: &str| {
        rows(&report["page"]["groups"]).iter().find(|row| row["caller"] == caller).unwrap()[key].clone()
    };
    assert_eq!([of(&total, "probe_take", "cgroup"), of(&total, "probe_leak", "cgroup")], ["/early", "/late/inner"]);
    assert_eq!([of(&live, "probe_drip", "context"), of(&live, "probe_drip", "comm")], ["softirq", "[interrupt]"]);
    let parts = [",second", "second,"].map(|window| json(&format!("stat --by caller --time {window}"), &regions));
    assert_eq!(
        parts.map(|part| [pages(&part, "caller", "probe_take"), pages(&part, "caller", "probe_leak")]),
        [[200, 0], [0, 400]]
    );

    let info = json("info --processes", &regions);
    let find = |comm: &str| {
        rows(&info["processes"]).iter().find(|row| row["comm"] == comm).unwrap_or_else(|| panic!("{comm}: {info}"))
    };
    let shell = rows(&info["processes"]).iter().find(|row| row["parent"] == find("[kmem]")["pid"]).unwrap();
    assert!(
        find("mkdir")["parent"] == shell["pid"]
            && find("mkdir")["workload"] == true
            && number(&info["info"]["pauses"]) == 1
    );
    assert!(
        ["meminfo", "buddyinfo", "vmallocinfo"]
            .iter()
            .all(|name| rows(&info["info"]["holds"]).contains(&(*name).into()))
    );
}
