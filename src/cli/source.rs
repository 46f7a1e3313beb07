//! What an analysing command reads: a file, or a recording made on the spot.

use super::output::Target;
use super::record::{DEFAULT_FILE, RecordingArguments};
use crate::analysis::{Query, Window};
use crate::capture::{self, Destination};
use crate::error::{Class, Error, Result};
use crate::input::{Input, Supplements};
use crate::key::StackStyle;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(next_help_heading = "Input")]
pub struct SourceArguments {
    /// The recording, or - for standard input [default: kmem.data]
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["command", "duration"])]
    input: Option<PathBuf>,

    /// A copy of /proc/kallsyms, for a recording without symbols
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,

    /// Record this command first, and report on that
    #[arg(last = true, value_name = "COMMAND", help_heading = None)]
    command: Vec<OsString>,

    #[command(flatten)]
    recording: RecordingArguments,

    /// Keep the recording of COMMAND in FILE
    #[arg(long, value_name = "FILE", help_heading = "Recording")]
    save: Option<PathBuf>,
}

impl SourceArguments {
    /// Runs `analyse` on the input, and returns the exit status: a failed command's comes first.
    pub fn with_input(
        &self,
        target: &Target,
        stdout_taken: bool,
        analyse: impl FnOnce(&mut Input) -> Result<u8>,
    ) -> Result<u8> {
        let supplements = Supplements { kallsyms: self.kallsyms.clone() };
        if self.command.is_empty() && !self.recording.has_duration() {
            if self.save.is_some() || self.recording.is_used() {
                return Err(Error::usage("a recording option was given, but nothing to record")
                    .hint("Add -- COMMAND, or --duration."));
            }
            let mut input = Input::at(self.input.as_deref().unwrap_or(Path::new(DEFAULT_FILE)), supplements)?;
            target.check(input.metadata().as_ref())?;
            return analyse(&mut input);
        }
        target.check(None)?;
        supplements.symbols()?;
        if self.save.as_deref().is_some_and(|save| target.is(save)) {
            return Err(Error::usage("--save and -o name the same file"));
        }
        let plan = self.recording.plan(&self.command, stdout_taken);
        let destination = || self.save.as_deref().map_or_else(Destination::scratch, Destination::create_readable);
        let outcome = capture::record(&plan, destination, &mut self.recording.status(&plan, self.save.as_deref()))?;
        let Some(recorded) = outcome.recorded else { return Ok(outcome.exit_status) };
        let mut input = Input::from_file(recorded.name, recorded.file, supplements)?;
        target.check(input.metadata().as_ref())?;
        match analyse(&mut input) {
            Err(error) if error.class() != Class::ReaderGone => Err(error),
            _ if outcome.exit_status != 0 => Ok(outcome.exit_status),
            analysed => analysed,
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Selection")]
pub struct QueryArguments {
    /// Drop the events outside this window before pairing. Seconds on the trace's clock; either end may be empty
    #[arg(long, value_name = "START,END")]
    time: Option<Window>,

    /// Keep the allocator's frames on top of stacks, and the entry frames at the bottom
    #[arg(long, help_heading = "Stacks")]
    full_stacks: bool,

    /// Show addresses instead of function names
    #[arg(long, help_heading = "Stacks")]
    raw_ip: bool,
}

impl QueryArguments {
    pub fn query(&self) -> Query {
        Query {
            window: self.time.clone().unwrap_or_default(),
            style: StackStyle { full: self.full_stacks, raw_ip: self.raw_ip },
        }
    }
}
