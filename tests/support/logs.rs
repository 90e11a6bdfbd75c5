//! Captures what the library logs.

use std::{
    io,
    sync::{Arc, Mutex, Once},
};

use tracing::{Level, subscriber::DefaultGuard};

/// Everything logged at `INFO` or above on this thread, until it is dropped. An `actix_web::test`
/// runs its app and its Redis connections on that one thread.
pub struct Logs {
    text: Text,
    _guard: DefaultGuard,
}

#[derive(Clone, Default)]
struct Text(Arc<Mutex<Vec<u8>>>);

impl io::Write for Text {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Logs {
    pub fn capture() -> Self {
        Self::capture_from(Level::INFO)
    }

    /// Down to another level than `INFO`.
    pub fn capture_from(level: Level) -> Self {
        // With no global subscriber, another test's thread could mark a call site as never wanted.
        static GLOBAL: Once = Once::new();
        GLOBAL.call_once(|| tracing_subscriber::fmt().with_writer(io::sink).init());
        let text = Text::default();
        let writer = text.clone();
        let subscriber = tracing_subscriber::fmt()
            .with_ansi(false)
            .with_max_level(level)
            .with_writer(move || writer.clone());
        Self { text, _guard: tracing::subscriber::set_default(subscriber.finish()) }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.text.0.lock().unwrap()).into_owned()
    }

    /// How many lines hold `words`.
    pub fn count(&self, words: &str) -> usize {
        self.text().lines().filter(|line| line.contains(words)).count()
    }
}
