//! Records when each phase ran, for `--wrapper-time-trace`.

use std::fmt::Display;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Instant;

use serde_json::{Value, json};

static START: OnceLock<Instant> = OnceLock::new();
static EVENTS: Mutex<Vec<Value>> = Mutex::new(Vec::new());

pub fn enable() {
    START.get_or_init(Instant::now);
}

/// Runs `work`, recording it in the current thread's lane if tracing is on.
pub fn span<T>(name: impl Display, work: impl FnOnce() -> T) -> T {
    let Some(start) = START.get() else { return work() };
    let begin = start.elapsed();
    let result = work();
    let event = json!({
        "name": name.to_string(),
        "ph": "X",
        "pid": std::process::id(),
        "tid": rustix::thread::gettid().as_raw_nonzero().get(),
        "ts": begin.as_micros() as u64,
        "dur": (start.elapsed() - begin).as_micros() as u64,
    });
    EVENTS.lock().unwrap_or_else(PoisonError::into_inner).push(event);
    result
}

/// The trace so far, in the format that Perfetto opens.
pub fn to_json() -> Vec<u8> {
    json!({ "traceEvents": *EVENTS.lock().unwrap_or_else(PoisonError::into_inner) }).to_string().into_bytes()
}
