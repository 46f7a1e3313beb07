//! Where a report goes, and in which format.

use super::console;
use crate::capture::give_to_sudo_user;
use crate::error::{Context, Error, Result};
use crate::render::{self, Format, Screen};
use crate::report::{Report, Trust};
use crate::sys::system;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{BufWriter, Write, stdout};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArguments {
    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,

    /// Write the report to FILE instead of standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

impl OutputArguments {
    pub fn target(&self) -> Target {
        Target::new(self.output.as_deref())
    }

    /// Whether standard output is for a program, so that a recorded command must keep off it.
    pub fn takes_stdout(&self) -> bool {
        self.format != Format::Table && self.target().path.is_none()
    }

    pub fn deliver(&self, report: &Report) -> Result<()> {
        let target = self.target();
        let mut out = target.open()?;
        let mut written = render::render(report, self.format, target.screen(), &mut out);
        // A saved table is read without the terminal that its caveats went to.
        if self.format == Format::Table && target.path.is_some() {
            written = written.and_then(|()| {
                report
                    .trust
                    .warnings
                    .iter()
                    .try_for_each(|text| writeln!(out, "\nWarning: {}", render::text::printable(text)))
            });
        }
        let written = written.and_then(|()| out.flush());
        warn(&report.trust);
        written.map_err(Error::output)
    }
}

pub fn warn(trust: &Trust) {
    trust.warnings.iter().for_each(|text| console::warning(text));
}

/// A file, or standard output.
pub struct Target {
    path: Option<PathBuf>,
}

impl Target {
    pub fn new(path: Option<&Path>) -> Target {
        Target { path: path.filter(|path| *path != Path::new("-")).map(Path::to_owned) }
    }

    pub fn is_stdout(&self) -> bool {
        self.path.is_none()
    }

    pub fn is_terminal(&self) -> bool {
        self.is_stdout() && std::io::IsTerminal::is_terminal(&stdout())
    }

    pub fn is(&self, path: &Path) -> bool {
        self.path.as_deref() == Some(path)
    }

    /// Called before the work, so that a long recording does not end in a mistyped path.
    pub fn check(&self, input: Option<&Metadata>) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let refuse = |reason: &str| {
            Err(Error::new(format!("cannot write {}: {reason}", path.display())).hint("Choose another name with -o."))
        };
        let is_trusted = |link: &Metadata| link.uid() == 0 || link.uid() == system::effective_user();
        if fs::symlink_metadata(path).is_ok_and(|link| link.is_symlink() && !is_trusted(&link)) {
            return refuse("it is another user's symbolic link");
        }
        match (fs::metadata(path), input) {
            (Ok(output), Some(input))
                if input.is_file() && (output.dev(), output.ino()) == (input.dev(), input.ino()) =>
            {
                refuse("it is the recording that is being read")
            }
            (Ok(output), _) if output.is_file() && crate::input::is_recording(path) => {
                refuse("it is a recording, and -o names the report (-i reads a recording, and --save keeps one)")
            }
            (Ok(output), _) if output.is_dir() => refuse("it is a directory"),
            _ if path.parent().is_some_and(|parent| parent != Path::new("") && !parent.is_dir()) => {
                refuse("its directory does not exist")
            }
            _ => Ok(()),
        }
    }

    pub fn open(&self) -> Result<BufWriter<File>> {
        self.file().map(|file| BufWriter::with_capacity(64 << 10, file))
    }

    fn file(&self) -> Result<File> {
        console::clear_progress();
        self.check(None)?;
        let file = match &self.path {
            None => stdout().as_fd().try_clone_to_owned().map(File::from).map_err(Error::output)?,
            Some(path) => {
                let created = OpenOptions::new().write(true).create_new(true).open(path).inspect(give_to_sudo_user);
                created.or_else(|_| File::create(path)).context(format_args!("cannot write {}", path.display()))?
            }
        };
        Ok(file)
    }

    /// For output that is written during the work: no file is made or emptied before there is any.
    pub fn lazily(self) -> impl Write + Send + 'static {
        BufWriter::with_capacity(64 << 10, Lazy { target: self, file: None })
    }

    pub fn screen(&self) -> Screen {
        if self.path.is_some() {
            return Screen::default();
        }
        let colour_wanted = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Screen {
            width: system::terminal_size(stdout().as_fd()).map(|(columns, _)| columns),
            colour: colour_wanted && console::is_capable_terminal(&stdout()),
        }
    }
}

struct Lazy {
    target: Target,
    file: Option<File>,
}

impl Lazy {
    fn file(&mut self) -> std::io::Result<&mut File> {
        let file = self.file.take().map_or_else(|| self.target.file().map_err(std::io::Error::other), Ok)?;
        Ok(self.file.insert(file))
    }
}

impl Write for Lazy {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.file()?.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.file().map(drop)
    }
}

/// `binary` is what would go to standard output.
pub fn refuse_terminal(binary: &str) -> Result<()> {
    match Target::new(None).is_terminal() {
        true => Err(Error::usage(format!("{binary} is binary, and standard output is a terminal"))
            .hint("Name a file with -o, or redirect it.")),
        false => Ok(()),
    }
}
