//! Loads settings from a TOML file and follows it.
//!
//! The file is polled by its path, which sees an edit, a rename over it and a ConfigMap's symlink
//! swap alike; a file system watch is lost when the file is replaced.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use crate::{ConfigError, Store, store::Shared};

const MAX_BYTES: u64 = 1_000_000;
const POLL: Duration = Duration::from_millis(200);
/// A change must read the same this many times in a row, so that a file being written is let be.
const STEADY_READS: u32 = 3;

type Contents = Result<String, ConfigError>;

impl Store {
    /// Applies the [`Settings`](crate::Settings) in a TOML file, then follows the file for as long
    /// as the store lives. A change applies within a second, and replaces all overrides. A file
    /// that later turns bad, empty or missing is logged once, and the last good settings stay.
    ///
    /// # Errors
    /// The file cannot be read, is over 1 MB, or holds a wrong setting. The message gives the
    /// file, the line and the cause.
    pub async fn watch(&self, path: impl AsRef<Path>) -> Result<(), ConfigError> {
        let path = path.as_ref().to_owned();
        let contents = read(&path);
        self.load(&path, contents.as_ref().map_err(Clone::clone)?)?;
        let follower = Follower { store: Arc::downgrade(&self.0), path, handled: contents };
        let thread = thread::Builder::new().name("rl-actix-watch".into()).spawn(|| follower.run());
        thread.map(drop).map_err(|cause| {
            ConfigError::new(format!("cannot start the thread that follows the settings: {cause}"))
        })
    }

    fn load(&self, path: &Path, text: &str) -> Result<(), ConfigError> {
        let settings = toml::from_str(text).map_err(|cause| in_file(path, cause))?;
        self.reconfigure(settings).map_err(|cause| in_file(path, cause))
    }
}

struct Follower {
    store: Weak<Shared>,
    path: PathBuf,
    /// What was last applied or refused.
    handled: Contents,
}

impl Follower {
    fn run(mut self) {
        let (mut last, mut reads) = (self.handled.clone(), 0);
        loop {
            thread::sleep(POLL);
            let Some(store) = self.store.upgrade().map(Store) else { return };
            let contents = read(&self.path);
            reads = if contents == last { STEADY_READS.min(reads + 1) } else { 1 };
            last = contents;
            if reads == STEADY_READS && last != self.handled {
                self.handled = last.clone();
                self.apply(&store);
            }
            // The first settings came before the app, so only now can its names be checked.
            if store.0.catalog.has_rule_sets() {
                store.warn_of_unused_settings(&store.live());
            }
        }
    }

    fn apply(&self, store: &Store) {
        let applied = match &self.handled {
            Ok(text) if text.trim_start_matches('\u{feff}').trim().is_empty() => Err(in_file(
                &self.path,
                "the file is empty; to remove every override, leave a comment in it",
            )),
            Ok(text) => store.load(&self.path, text),
            Err(cause) => Err(cause.clone()),
        };
        match applied {
            Ok(()) => {
                tracing::info!(target: "rl_actix", path = %self.path.display(), "applied new settings")
            }
            Err(cause) => {
                tracing::error!(target: "rl_actix", "keeping the last good settings: {cause}")
            }
        }
    }
}

fn read(path: &Path) -> Contents {
    let mut bytes = Vec::new();
    let read: io::Result<_> =
        File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|cause| in_file(path, cause))? as u64 > MAX_BYTES {
        return Err(in_file(path, "the file is over 1 MB"));
    }
    String::from_utf8(bytes)
        .map_err(|cause| in_file(path, format_args!("{cause}; save it as UTF-8")))
}

fn in_file(path: &Path, cause: impl std::fmt::Display) -> ConfigError {
    ConfigError::new(format!("{}: {}", path.display(), cause.to_string().trim_end()))
}
