//! What the fuzzers in `fuzz/` call, and what the seeded mutation tests call in their place.

use crate::analysis::{Moment, Query};
use crate::input::Input;
use crate::kernel::bytes::Endian;
use crate::kernel::gfp::GfpNames;
use crate::kernel::symbols::SymbolTable;
use crate::kernel::tracepoints::Tracepoints;
use crate::key::Key;
use crate::render::{self, Format};
use crate::view::groups::TableRequest;
use crate::view::{frag, leaks, stat};
use std::io::Write;

/// Reads a recording of any format into one of three views. Returns whether that gave a report.
pub fn recording(bytes: &[u8]) -> bool {
    let mut file = tempfile::tempfile().expect("a temporary file");
    file.write_all(bytes).expect("room for the input");
    let input = &mut Input::from_file(String::new(), file, Default::default());
    let tables = vec![TableRequest::by(&[Key::Stack, Key::Comm, Key::Zone, Key::Kind])];
    let report = match bytes.len() % 3 {
        0 => stat::report(
            input,
            &stat::Request { tables, moment: Moment::Live, short_life: Some(1000), ..Default::default() },
        ),
        1 => leaks::report(input, &Default::default()).map(|outcome| outcome.report),
        _ => frag::report(
            input,
            &frag::Request { query: Query::default(), more_keys: Vec::new(), limit: 9, pageblock_order: None },
        ),
    };
    report.is_ok_and(|report| render::render(&report, Format::Table, Default::default(), &mut std::io::sink()).is_ok())
}

/// Parses a format file, and decodes its own bytes as an event.
pub fn event_format(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let event = [&crate::kernel::format::Format::parse(&text).id.to_le_bytes(), bytes].concat();
    Tracepoints::new([&*text], Endian::Little, &mut Default::default())
        .map(|known| _ = std::hint::black_box(known.decode(&event)))
        .is_ok()
}

/// Parses a `print fmt`.
pub fn flag_expression(bytes: &[u8]) -> bool {
    GfpNames::from_print_format(&String::from_utf8_lossy(bytes)).describe(0xcc0) != "0xcc0"
}

/// Parses symbols, and looks up the addresses that they name.
pub fn kallsyms(bytes: &[u8]) -> bool {
    let (table, mut found) = (SymbolTable::read(bytes).unwrap_or_default(), false);
    let _ = crate::kernel::symbols::read_lines(bytes, |line| {
        found |= table.find(line.symbol.start.wrapping_add(1)).is_some()
    });
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Some mutants must still parse, or nothing deep is being tested.
    fn survives_mutation(parser: fn(&[u8]) -> bool, seed: &[u8], rounds: u64) {
        let parsed = (0..rounds).filter(|&round| {
            let (mut random, mut bytes) = (fastrand::Rng::with_seed(round), seed.to_vec());
            for _ in 0..random.usize(1..12) {
                // Headers are small and matter most, so both ends get more than their share.
                let reach = bytes.len() >> random.u8(..10);
                let offset = random.usize(..reach.max(1));
                let at = if random.bool() { offset } else { bytes.len() - 1 - offset };
                bytes[at] = [0, 0xff, 0x7f, b'9', b'(', random.u8(..)][random.usize(..6)];
            }
            bytes.truncate(
                bytes.len() - random.usize(..3) - if round % 8 == 0 { random.usize(..bytes.len() - 3) } else { 0 },
            );
            parser(&bytes)
        });
        assert!(parsed.count() > 0);
    }

    #[test]
    fn mutated_recordings_never_panic() {
        let data = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data");
        for path in data.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            match path.extension().and_then(|ending| ending.to_str()) {
                Some("zst") => {
                    survives_mutation(recording, &zstd::decode_all(std::fs::File::open(&path).unwrap()).unwrap(), 60)
                }
                Some("kmem") => survives_mutation(recording, &std::fs::read(&path).unwrap(), 60),
                _ => {}
            }
        }
    }

    #[test]
    fn mutated_formats_and_symbols_never_panic() {
        let format = br#"name: mm_page_alloc
ID: 5
field:long pfn; offset:8; size:8;
field:int order; offset:16; size:4;
field:__data_loc char[] name; offset:20; size:4;
print fmt: "%s", __print_flags(REC->gfp_flags, "|", {(unsigned long)((1UL << 6) | (0x80u & ~(2 - 1))), "A"}, {1 ? 0x400 : 0, "B"})"#;
        survives_mutation(event_format, format, 5000);
        survives_mutation(flag_expression, format, 5000);
        survives_mutation(
            kallsyms,
            b"ffffffff81000000 T _stext\nffffffff81000100 t a\nffffffffc0000000 t b\t[m]\n",
            5000,
        );
    }
}
