//! What the process has logged, from any thread.

use std::io::Write;
use std::sync::{Mutex, Once};

use tracing_subscriber::fmt::format::FmtSpan;

static TEXT: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// The log lines that hold `needle`. Call it once before what you want to see, to start the log.
///
/// Tests run side by side in one process, so look for a namespace or name of your own.
pub fn logs(needle: &str) -> Vec<String> {
    static START: Once = Once::new();
    START.call_once(|| {
        let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
        subscriber
            .with_span_events(FmtSpan::NEW)
            .with_writer(|| Sink)
            .init();
    });
    let text = TEXT.lock().expect("appending does not panic");
    String::from_utf8_lossy(&text)
        .lines()
        .filter(|line| line.contains(needle))
        .map(str::to_owned)
        .collect()
}

struct Sink;

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        TEXT.lock().expect("appending does not panic").write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
