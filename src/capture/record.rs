//! One recording from start to end: the events, the command and the file.

use super::destination::Destination;
use super::disk::{self, Counters};
use super::session::{Options, Session};
use super::workload::{self, Workload};
use crate::error::{Context, Error, Result};
use crate::sys::signals::{self, Signals};
use crate::sys::system;
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(100);
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);
/// An exited task's page tables and stack are freed after a grace period, not at once.
const EXIT_AFTERMATH: Duration = Duration::from_millis(60);

/// Touched before the events come on, so that the recorder hardly shows in its own recording.
const WORKING_MEMORY: usize = 7 << 20;

pub struct Plan {
    pub options: Options,
    /// Empty to record until told to stop.
    pub command: Vec<OsString>,
    pub duration: Option<Duration>,
    /// kmem's standard output carries data, so the command's goes to standard error.
    pub stdout_taken: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Progress {
    pub elapsed: Duration,
    pub events: u64,
    pub lost: u64,
    pub bytes: u64,
}

/// Hears how a recording is going.
pub trait Status {
    fn notice(&mut self, text: &str);
    fn progress(&mut self, progress: &Progress);
    /// Ctrl-Z is about to give the terminal back to the shell.
    fn suspending(&mut self);
    /// The file is closed. The command may still be running.
    fn finished(&mut self, progress: &Progress);
    /// Said at once, because the command may go on for hours.
    fn failed(&mut self, error: &Error);
}

pub struct Outcome {
    /// The command's status, or 1 after a failure that `Status` has been told of.
    pub exit_status: u8,
    /// The recording, if there is one.
    pub recorded: Option<Destination>,
}

struct Run<'a> {
    plan: &'a Plan,
    status: &'a mut dyn Status,
    signals: &'a Signals,
    counters: &'a Counters,
    workload: Option<Workload>,
    began: Instant,
}

/// `destination` is opened only once the kernel has agreed, so that a shut gate is the first news.
pub fn record(
    plan: &Plan,
    destination: impl FnOnce() -> Result<Destination>,
    status: &mut dyn Status,
) -> Result<Outcome> {
    system::share_one_heap();
    let signals = workload::catch_signals().context("cannot watch for signals")?;
    let words = plan.command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let (mut session, mut source) = Session::open(&plan.options, words)?;
    let mut destination = destination()?;
    drop(std::hint::black_box(vec![1u8; WORKING_MEMORY]));
    let (file, name) = (destination.file.try_clone().context("cannot use the output")?, destination.name.clone());
    let counters = Counters::default();
    let mut run = Run { plan, status, signals: &signals, counters: &counters, workload: None, began: Instant::now() };
    session.enable()?;
    if let Some((program, arguments)) = plan.command.split_first() {
        session.expect_command(Path::new(program).file_name().unwrap_or(program).as_bytes());
        match Workload::start(program, arguments, plan.stdout_taken, &signals) {
            Ok(workload) => run.workload = Some(workload),
            Err(failure) => {
                run.status.failed(&Error::new(failure.message));
                return Ok(Outcome { exit_status: failure.status, recorded: None });
            }
        }
    }
    let stored = destination.commit().and_then(|()| {
        std::thread::scope(|scope| {
            let storing = scope.spawn(|| disk::store(&mut source, file, &name, &counters));
            let watched = run.watch(session, || storing.is_finished());
            storing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(watched)
        })
    });
    drop(source);
    match &stored {
        Ok(()) => run.status.finished(&run.progress()),
        Err(error) => run.status.failed(error),
    }
    let exit_status = run.wait_for_command();
    Ok(Outcome {
        exit_status: if stored.is_ok() { exit_status } else { 1 },
        recorded: stored.is_ok().then_some(destination),
    })
}

impl Run<'_> {
    /// Returns, and so closes the session, when the recording should end.
    fn watch(&mut self, mut session: Session, file_closed: impl Fn() -> bool) -> Result<()> {
        let mut checked = Instant::now();
        loop {
            session.notices.drain(..).for_each(|notice| self.status.notice(&notice));
            self.status.progress(&self.progress());
            let left = self.plan.duration.map_or(TICK, |duration| duration.saturating_sub(self.began.elapsed()));
            system::wait_readable(&[self.signals.as_fd()], left.min(TICK));
            if self.handle_signals() || left.is_zero() || file_closed() {
                return Ok(());
            }
            if self.workload.as_mut().and_then(Workload::status).is_some() {
                session.pause()?;
                std::thread::sleep(EXIT_AFTERMATH);
                return Ok(());
            }
            if checked.elapsed() >= CHECKPOINT_INTERVAL {
                session.checkpoint();
                checked = Instant::now();
            }
        }
    }

    /// Returns whether one of them was meant to end the recording.
    fn handle_signals(&mut self) -> bool {
        let mut stop = false;
        while let Some(signal) = self.signals.pending() {
            match &mut self.workload {
                _ if signal.number == libc::SIGCHLD => {}
                Some(workload) => workload.forward(signal),
                None => stop |= signal.number != libc::SIGTSTP,
            }
            if signal.number == libc::SIGTSTP {
                self.status.suspending();
                signals::take_default_action(signal.number);
            }
        }
        stop
    }

    fn wait_for_command(&mut self) -> u8 {
        let mut told = false;
        loop {
            if let Some(status) = self.workload.as_mut().map_or(Some(0), Workload::status) {
                return status;
            }
            if !std::mem::replace(&mut told, true) {
                self.status.notice("The recording has ended; waiting for the command to finish.");
            }
            system::wait_readable(&[self.signals.as_fd()], CHECKPOINT_INTERVAL);
            self.handle_signals();
        }
    }

    fn progress(&self) -> Progress {
        let [events, lost, bytes] =
            [&self.counters.events, &self.counters.lost, &self.counters.bytes].map(|n| n.load(Relaxed));
        Progress { elapsed: self.began.elapsed(), events, lost, bytes }
    }
}
