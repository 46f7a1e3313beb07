//! Where a recording goes. Root writes these files, often in directories that others can write to.

use crate::error::{Context, Error, Result};
use crate::sys::system;
use std::fs::{self, File, OpenOptions};
use std::os::fd::AsFd;
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use tempfile::TempPath;

pub struct Destination {
    pub file: File,
    /// For messages.
    pub name: String,
    /// A new file has a temporary name until it is committed, and is removed if it never is.
    staged: Option<(TempPath, PathBuf)>,
}

impl Destination {
    /// `-` is standard output.
    pub fn create(path: &Path) -> Result<Destination> {
        let name = path.display().to_string();
        if name == "-" {
            let stdout = std::io::stdout().as_fd().try_clone_to_owned().context("cannot use standard output")?;
            return Ok(Destination { file: stdout.into(), name: "standard output".to_owned(), staged: None });
        }
        let doing = format!("cannot write {name}");
        let existing = fs::symlink_metadata(path).ok();
        let is_own_descriptor =
            name == "/dev/stdout" || matches!(path.parent().and_then(Path::to_str), Some("/dev/fd" | "/proc/self/fd"));
        if existing.as_ref().is_some_and(fs::Metadata::is_symlink) && !is_own_descriptor {
            return Err(Error::new(format!("{name} is a symbolic link, and kmem never records through one"))
                .hint("Remove it, or give -o the real path."));
        }
        if existing.is_some_and(|existing| !existing.is_file()) {
            let no_links = if is_own_descriptor { 0 } else { libc::O_NOFOLLOW };
            let file =
                OpenOptions::new().write(true).custom_flags(no_links | libc::O_NOCTTY).open(path).context(doing)?;
            return Ok(Destination { file, name, staged: None });
        }
        if File::open(path).is_ok_and(|earlier| matches!(earlier.try_lock_shared(), Err(fs::TryLockError::WouldBlock)))
        {
            return Err(
                Error::new(format!("another kmem is still recording to {name}")).hint("Choose another name with -o.")
            );
        }
        if name.ends_with('/') || path.file_name().is_none() {
            return Err(Error::new(format!("{doing}: that names a directory")).hint("Give -o the name of a file."));
        }
        if path.exists() && fs::symlink_metadata(old_name(path)).is_ok_and(|old| !old.is_file() && !old.is_symlink()) {
            return Err(Error::new(format!("cannot keep the earlier recording: {name}.old is not a file"))
                .hint("Move it away, or choose another name with -o."));
        }
        let directory = path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
        let create = |path: &Path| OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(path);
        let staged = tempfile::Builder::new().prefix(".kmem-").make_in(directory, create).context(doing);
        let (file, temporary) = staged.map_err(|error| error.hint("Choose another place with -o."))?.into_parts();
        give_to_sudo_user(&file);
        // Only a courtesy to the next recorder, and not every filesystem has locks.
        let _ = file.try_lock();
        Ok(Destination { file, name, staged: Some((temporary, path.to_owned())) })
    }

    /// As `create`, for a recording that will be read back.
    pub fn create_readable(path: &Path) -> Result<Destination> {
        if path == Path::new("-") || fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
            return Err(Error::new(format!(
                "cannot keep the recording in {}: it is not a regular file",
                path.display()
            )));
        }
        Destination::create(path)
    }

    /// A file without a name, which disappears when it is closed.
    pub fn scratch() -> Result<Destination> {
        let file = tempfile::tempfile().context("cannot make a temporary file");
        let file = file.map_err(|error| error.hint("Set TMPDIR to a directory that you can write to."))?;
        Ok(Destination { file, name: "a temporary file".to_owned(), staged: None })
    }

    /// Gives the file its name, and keeps any earlier recording as `.old`.
    pub fn commit(&mut self) -> Result<()> {
        let Some((temporary, path)) = self.staged.take() else { return Ok(()) };
        if fs::symlink_metadata(&path).is_ok_and(|earlier| earlier.is_file() && earlier.len() > 0) {
            fs::rename(&path, old_name(&path)).context(format_args!("cannot keep {} as .old", self.name))?;
        }
        temporary.persist(&path).map_err(|failure| failure.error).context(format_args!("cannot write {}", self.name))
    }
}

fn old_name(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(".old");
    name.into()
}

/// Lets whoever typed `sudo` read the file without it. Some filesystems have no owners to change.
pub fn give_to_sudo_user(file: &File) {
    let id = |variable| std::env::var(variable).ok()?.parse().ok();
    if system::effective_user() == 0 && id("SUDO_UID").is_some() {
        let _ = fchown(file, id("SUDO_UID"), id("SUDO_GID"));
    }
}
