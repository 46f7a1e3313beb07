//! Records one region of this program: `cargo build --example region && sudo target/debug/examples/region`

use std::hint::black_box;

fn main() -> Result<(), kmem::Error> {
    let before = black_box(vec![1u8; 64 << 20]);

    let region = kmem::Region::start()?;
    drop(black_box(vec![1u8; 48 << 20]));
    let kept = black_box(vec![1u8; 40 << 20]);
    let report = region.finish()?;

    println!("{report}");
    println!(
        "allocated {} MiB, peak {} MiB, live {} MiB",
        report.allocated_bytes() >> 20,
        report.peak_bytes() >> 20,
        report.live_bytes() >> 20
    );
    if let Some((caller, bytes)) = report.live_by_caller().next() {
        println!("most of it, {bytes} bytes, through {caller}");
    }
    drop((before, kept));
    Ok(())
}
