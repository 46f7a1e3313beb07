//! What an analysing command reads: a file, or a recording made on the spot.

use super::console;
use super::output::Target;
use super::record::{LayerArguments, RecordingArguments};
use crate::capture::{self, Destination};
use crate::error::{Class, Error, Result};
use crate::input::{Input, Supplements};
use crate::model::Machine;
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(next_help_heading = "Input")]
pub struct FileArguments {
    /// The recording, in any format, or - for standard input [default: kmem.data, else perf.data, else trace.dat]
    #[arg(short, long, value_name = "FILE")]
    input: Option<PathBuf>,

    #[command(flatten)]
    supplements: SupplementArguments,
}

impl FileArguments {
    pub fn is_named(&self) -> bool {
        self.input.is_some()
    }

    pub fn input(&self) -> Result<Input> {
        let supplements = self.supplements.supplements();
        let mut input = match &self.input {
            Some(path) => Input::at(path, supplements)?,
            None => Input::find_default(supplements)?,
        };
        input.progress = Some(console::reading);
        if self.supplements.verbose > 0 {
            console::say(&format!("reading {}", input.name));
        }
        Ok(input)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Input")]
pub struct SupplementArguments {
    /// A copy of /proc/kallsyms, for a recording without symbols
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,

    /// The page size of text input, such as 64K [default: 4K]
    #[arg(long, value_name = "SIZE", value_parser = parse_page_size)]
    page_size: Option<u64>,

    /// Event formats for a perf.data that lacks them: tracefs, a copy of it, or a whole recording from the same kernel
    #[arg(long, value_name = "PATH")]
    formats: Option<PathBuf>,

    /// Say which file is read
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,

    /// Accepted for perf kmem's sake: kmem reads a file whoever owns it
    #[arg(short, long, hide_short_help = true)]
    force: bool,
}

fn parse_page_size(text: &str) -> Result<u64, String> {
    let page_size = crate::units::parse_size(text)?;
    Machine { page_size, ..Machine::default() }
        .check()
        .map(|()| page_size)
        .map_err(|_| "expected a power of two, such as 4K, 16K or 64K".to_owned())
}

impl SupplementArguments {
    pub fn supplements(&self) -> Supplements {
        Supplements { kallsyms: self.kallsyms.clone(), formats: self.formats.clone(), page_size: self.page_size }
    }
}

#[derive(clap::Args)]
pub struct SourceArguments {
    #[command(flatten)]
    file: FileArguments,

    #[command(flatten)]
    pub layers: LayerArguments,

    /// Record this command first, and report on that
    #[arg(last = true, value_name = "COMMAND", help_heading = None, conflicts_with = "input")]
    command: Vec<OsString>,

    #[command(flatten)]
    pub recording: RecordingArguments,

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
        let supplements = self.file.supplements.supplements();
        if self.command.is_empty() && !self.recording.has_an_end() {
            if self.save.is_some() || self.recording.is_used() {
                return Err(Error::usage("a recording option was given, but nothing to record")
                    .hint("Add -- COMMAND, or --duration."));
            }
            let mut input = self.file.input()?;
            target.check(input.metadata().as_ref())?;
            return analyse(&mut input);
        }
        if self.file.input.is_some() {
            return Err(Error::usage("-i reads a recording, and --duration makes one")
                .hint("To read part of a recording, use --time."));
        }
        target.check(None)?;
        supplements.symbols()?;
        if self.save.as_deref().is_some_and(|save| target.is(save)) {
            return Err(Error::usage("--save and -o name the same file"));
        }
        let plan = self.recording.plan(&self.layers, &self.command, stdout_taken)?;
        let destination = || self.save.as_deref().map_or_else(Destination::scratch, Destination::create_readable);
        let outcome = capture::record(&plan, destination, &mut self.recording.status(&plan, self.save.as_deref()))?;
        let Some(recorded) = outcome.recorded else { return Ok(outcome.exit_status) };
        let mut input = Input::from_file(recorded.name, recorded.file, supplements);
        target.check(input.metadata().as_ref())?;
        match analyse(&mut input) {
            Err(error) if error.class() != Class::ReaderGone => Err(error),
            _ if outcome.exit_status != 0 => Ok(outcome.exit_status),
            analysed => analysed,
        }
    }
}
