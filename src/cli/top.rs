//! `kmem top`.

use super::output::{self, Target};
use super::query::QueryArguments;
use super::record::{LayerArguments, TracingArguments};
use super::source::FileArguments;
use super::stat::parse_rows;
use crate::capture::Running;
use crate::error::{Context, Error, Result};
use crate::key::Key;
use crate::model::{Batch, Source};
use crate::render::{self, Format};
use crate::sys::signals::Signals;
use crate::view::top::Monitor;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

/// Watch the running system's allocations, or browse a recording
///
/// Press ? for the keys. Live bytes are those allocated since top started and not yet freed.
#[derive(clap::Args)]
#[command(after_long_help = super::manual::TOP)]
#[command(mut_arg("input", |input| input.help("Browse this recording instead of the running system")))]
pub struct Arguments {
    /// Print plain snapshots, for logs. That is the default where the output is not a terminal
    #[arg(short, long)]
    batch: bool,

    /// The time between updates
    #[arg(short = 'd', long, value_name = "TIME", default_value = "1", value_parser = crate::units::parse_duration)]
    interval: u64,

    /// Stop after N updates
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    iterations: Option<u64>,

    /// Start grouped by these keys [default: caller]
    #[arg(long, value_name = "KEY,...", value_delimiter = ',')]
    by: Vec<Key>,

    /// The rows of a snapshot, or all with -1
    #[arg(short, long, value_name = "N", default_value = "20", allow_negative_numbers = true)]
    #[arg(value_parser = parse_rows)]
    line: usize,

    /// The form of a snapshot; any but the table implies -b
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    #[command(flatten)]
    layers: LayerArguments,

    #[command(flatten)]
    file: FileArguments,

    #[command(flatten)]
    tracing: TracingArguments,

    #[command(flatten)]
    query: QueryArguments,
}

struct Top {
    monitor: Monitor,
    /// `None` for a recording.
    live: Option<(Running, Box<dyn Source>)>,
    batch: Batch,
    signals: Signals,
    interval: Duration,
    updated: Instant,
    updates_left: u64,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let (layers, by) = (arguments.layers.chosen(), &arguments.by);
    let query = arguments.query.query(layers.clone());
    if layers.len() > 1 {
        return Err(Error::usage("top shows one allocator at a time").hint("Choose --page or --slab."));
    }
    let catch = || {
        Signals::catch(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT]).context("cannot watch for signals")
    };
    let (name, monitor, live, signals) = if arguments.file.is_named() {
        let mut input = arguments.file.input()?;
        let monitor = Monitor::of_recording(&mut input, &query, by)?;
        (input.name, monitor, None, catch()?)
    } else if query.filter.workload || query.filter.older_than.is_some() || query.window != Default::default() {
        return Err(Error::usage("--workload, --older-than and --time need a recording").hint("Name one with -i."));
    } else {
        let signals = catch()?;
        let (running, source) = Running::start(&arguments.tracing.options(&arguments.layers)?)?;
        let name = format!("{}, running", source.machine().host.as_deref().unwrap_or("this system"));
        (
            name,
            Monitor::live(source.machine(), &query, by)?,
            Some((running, Box::new(source) as Box<dyn Source>)),
            signals,
        )
    };
    let (interval, updates_left) = (Duration::from_nanos(arguments.interval), arguments.iterations.unwrap_or(u64::MAX));
    let mut top =
        Top { monitor, live, batch: Batch::default(), signals, interval, updated: Instant::now(), updates_left };
    let wants_screen = !arguments.batch
        && arguments.format == Format::Table
        && super::console::is_capable_terminal(&std::io::stdout());
    if wants_screen && (std::io::stdin().is_terminal() || top.live.is_none()) {
        top.interact(name).map(|()| 0)
    } else {
        top.print_snapshots(&arguments).map(|()| 0)
    }
}

impl Top {
    /// Takes in what has happened, which takes a moment. Returns whether an update is due.
    fn advance(&mut self) -> Result<bool> {
        let Some((_, source)) = &mut self.live else { return Ok(false) };
        self.batch.clear();
        source.fill(&mut self.batch)?;
        self.monitor.feed(&mut self.batch)?;
        let is_due = self.updated.elapsed() >= self.interval;
        if is_due {
            self.monitor.measure_rates();
            (self.updated, self.updates_left) = (Instant::now(), self.updates_left - 1);
        }
        Ok(is_due)
    }

    fn goes_on(&self) -> bool {
        self.updates_left > 0 && self.signals.pending().is_none()
    }

    fn print_snapshots(&mut self, arguments: &Arguments) -> Result<()> {
        let (target, mut is_first) = (Target::new(None), true);
        let mut out = target.open()?;
        while self.goes_on() && (is_first || self.live.is_some()) {
            if !self.advance()? && self.live.is_some() {
                continue;
            }
            let mut report = self.monitor.report(self.monitor.first_grouping, 0, arguments.line);
            if self.live.is_some() {
                let now = crate::units::utc(std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
                report.sections[0].title.insert_str(0, &format!("{now}  "));
            }
            let gap = if std::mem::take(&mut is_first) { "" } else { "\n" };
            let written = write!(out, "{gap}")
                .and_then(|()| render::render(&report, arguments.format, target.screen(), &mut out));
            written.and_then(|()| out.flush()).map_err(Error::output)?;
            output::warn(&report.trust);
        }
        Ok(())
    }

    #[cfg(not(feature = "tui"))]
    fn interact(&mut self, _: String) -> Result<()> {
        Err(super::missing_feature("tui").hint("kmem top -b works without it."))
    }

    #[cfg(feature = "tui")]
    fn interact(&mut self, source: String) -> Result<()> {
        use crate::tui::{Action, Contents, Keyboard, Screen, State};
        /// Nobody scrolls further, and a search covers what is sent.
        const ROWS: usize = 10_000;
        let take = || Screen::take(Target::new(None).screen().colour).context("cannot use the terminal");
        let mut state =
            State::new(self.monitor.first_grouping, self.monitor.grouping_count(), crate::view::top::MEASURES.len());
        let (mut screen, mut action) = (take()?, Some(Action::Refresh));
        let keyboard = Keyboard::start().context("cannot use the terminal")?;
        let mut contents = Contents { source, report: Default::default(), stacks: Default::default() };
        while self.goes_on() {
            match action {
                Some(Action::Quit) => break,
                Some(Action::ResetBaseline) => self.monitor.reset_baseline(),
                Some(Action::Suspend) => {
                    drop(screen);
                    crate::sys::signals::take_default_action(libc::SIGTSTP);
                    screen = take()?;
                }
                _ => {}
            }
            if matches!(action, Some(Action::Refresh | Action::ResetBaseline)) {
                contents.report = self.monitor.report(state.grouping, state.sort, ROWS);
                contents.stacks =
                    state.opened_row().map(|row| self.monitor.stacks(state.grouping, row)).unwrap_or_default();
            }
            if action.is_some() {
                screen.draw(&mut state, &contents).context("cannot use the terminal")?;
            }
            let patience = if self.live.is_some() { Duration::ZERO } else { Duration::from_millis(100) };
            action = match keyboard.next(patience).context("cannot use the terminal")? {
                Some(Some(key)) => Some(state.press(key, &contents.report.sections[0].table)),
                Some(None) => Some(Action::Redraw),
                None => (self.advance()? && !state.paused).then_some(Action::Refresh),
            };
        }
        Ok(())
    }
}
