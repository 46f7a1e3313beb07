//! Opens a recording, whatever its format.

mod ahead;

use crate::error::{Context, Error, Result};
use crate::format;
use crate::kernel::symbols::SymbolTable;
use crate::model::Source;
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

/// Enough to tell any format.
const SNIFF_BYTES: u64 = 64;

/// What the user supplies because a recording may lack it.
#[derive(Debug, Clone, Default)]
pub struct Supplements {
    pub kallsyms: Option<PathBuf>,
}

impl Supplements {
    pub fn symbols(&self) -> Result<Option<SymbolTable>> {
        let Some(path) = &self.kallsyms else { return Ok(None) };
        let table = File::open(path)
            .map(BufReader::new)
            .and_then(SymbolTable::read)
            .context(format_args!("cannot read {}", path.display()))?;
        if table.is_empty() {
            return Err(Error::new(format!("{} has no symbols with addresses", path.display()))
                .hint("Copy /proc/kallsyms as root: for anyone else its addresses read as zero."));
        }
        Ok(Some(table))
    }
}

pub fn is_recording(path: &Path) -> bool {
    let mut start = Vec::new();
    File::open(path).and_then(|file| file.take(SNIFF_BYTES).read_to_end(&mut start)).is_ok()
        && format::is_kmem_file(&start)
}

pub struct Input {
    pub name: String,
    file: File,
    supplements: Supplements,
}

pub struct Opened {
    pub source: Box<dyn Source>,
    pub format: &'static str,
}

impl Input {
    /// `-` is standard input.
    pub fn at(path: &Path, supplements: Supplements) -> Result<Input> {
        if path == Path::new("-") {
            if std::io::IsTerminal::is_terminal(&std::io::stdin()) {
                return Err(
                    Error::usage("standard input is a terminal").hint("Pipe a recording in, or name it with -i.")
                );
            }
            let stdin = std::io::stdin().as_fd().try_clone_to_owned().context("cannot read standard input")?;
            return Ok(Input { name: "standard input".to_owned(), file: stdin.into(), supplements });
        }
        let name = path.display().to_string();
        let file = File::open(path).map_err(|cause| {
            let hint = match cause.kind() {
                std::io::ErrorKind::PermissionDenied => {
                    "Recordings are private to whoever made them: use sudo, or chown the file."
                }
                _ => "Name a recording with -i, or make one with: sudo kmem record -- COMMAND",
            };
            Error::new(format!("cannot open {name}: {}", crate::error::describe(&cause))).hint(hint)
        })?;
        Ok(Input { name, file, supplements })
    }

    /// A recording that has just been made.
    pub fn from_file(name: String, mut file: File, supplements: Supplements) -> Result<Input> {
        file.rewind().context(format_args!("cannot read {name} back"))?;
        Ok(Input { name, file, supplements })
    }

    pub fn metadata(&self) -> Option<std::fs::Metadata> {
        self.file.metadata().ok()
    }

    pub fn open(&mut self) -> Result<Opened> {
        let symbols = self.supplements.symbols()?.unwrap_or_default();
        self.open_source(symbols).map_err(|error| error.within(&self.name))
    }

    fn open_source(&self, symbols: SymbolTable) -> Result<Opened> {
        let (mut file, mut start) = (self.file.try_clone().context("cannot read")?, Vec::new());
        (&mut file).take(SNIFF_BYTES).read_to_end(&mut start).context("cannot read")?;
        if !format::is_kmem_file(&start) {
            let what = if start.is_empty() { "it is empty" } else { "it is not a recording" };
            return Err(Error::new(what).hint("Make one with: sudo kmem record -- COMMAND"));
        }
        let reader = format::Reader::open(std::io::Cursor::new(start).chain(file), symbols)?;
        Ok(Opened { source: Box::new(ahead::ReadAhead::start(Box::new(reader), self.name.clone())?), format: "kmem" })
    }
}
