//! Records when each phase ran, for `--wrapper-time-trace`.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use serde_json::json;
use tabwriter::TabWriter;

struct Span {
    name: String,
    thread: i32,
    begin: Duration,
    length: Duration,
}

static START: OnceLock<Instant> = OnceLock::new();
static SPANS: Mutex<Vec<Span>> = Mutex::new(Vec::new());

fn spans() -> MutexGuard<'static, Vec<Span>> {
    SPANS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn enable() {
    START.get_or_init(Instant::now);
}

/// Runs `work`, recording it in the current thread's lane if tracing is on.
pub fn span<T>(name: impl Display, work: impl FnOnce() -> T) -> T {
    let Some(start) = START.get() else { return work() };
    let begin = start.elapsed();
    let result = work();
    let thread = rustix::thread::gettid().as_raw_nonzero().get();
    spans().push(Span { name: name.to_string(), thread, begin, length: start.elapsed() - begin });
    result
}

/// The trace so far, in the format that Perfetto opens.
pub fn to_json() -> Vec<u8> {
    let event = |span: &Span| {
        let (begin, length) = (span.begin.as_micros() as u64, span.length.as_micros() as u64);
        json!({ "name": span.name, "ph": "X", "pid": std::process::id(), "tid": span.thread, "ts": begin, "dur": length })
    };
    json!({ "traceEvents": spans().iter().map(event).collect::<Vec<_>>() }).to_string().into_bytes()
}

/// The trace as a short table. Spans whose names are equal up to a colon are added up.
pub fn to_table() -> io::Result<Vec<u8>> {
    let mut spans = spans();
    spans.sort_by_key(|span| span.begin);
    let mut rows: Vec<(&str, usize, Duration)> = Vec::new();
    for span in spans.iter() {
        let phase = span.name.split_once(':').map_or(&span.name[..], |(phase, _)| phase);
        match rows.iter_mut().find(|(known, ..)| *known == phase) {
            Some((_, count, total)) => (*count, *total) = (*count + 1, *total + span.length),
            None => rows.push((phase, 1, span.length)),
        }
    }
    rows.extend(START.get().map(|start| ("wall clock", 1, start.elapsed())));
    let mut table = TabWriter::new(Vec::new());
    writeln!(table, "PHASE\tTIMES\t      MS")?;
    rows.iter().try_for_each(|(phase, count, total)| {
        writeln!(table, "{phase}\t{count}\t{:8.1}", 1000.0 * total.as_secs_f64())
    })?;
    table.into_inner().map_err(|error| io::Error::other(error.to_string()))
}
