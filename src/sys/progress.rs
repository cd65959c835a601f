//! A progress bar that shows only on a terminal, and only once the work has taken a while.

use std::io::IsTerminal;
use std::sync::Once;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

const QUIET_PERIOD: Duration = Duration::from_millis(300);

pub struct Progress {
    bar: ProgressBar,
    shown: Once,
}

impl Progress {
    pub fn new(action: &'static str, total: u64) -> Progress {
        Progress::with_template("{msg} {wide_bar} {percent:>3}%", action, total)
    }

    /// Shows how many steps are done, in place of a percentage.
    pub fn counting(action: &'static str, total: u64) -> Progress {
        Progress::with_template("{msg} {wide_bar} {pos}/{len}", action, total)
    }

    fn with_template(template: &str, action: &'static str, total: u64) -> Progress {
        let style = ProgressStyle::with_template(template);
        let bar = ProgressBar::with_draw_target(Some(total), ProgressDrawTarget::hidden())
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_message(action)
            .with_finish(ProgressFinish::AndClear);
        Progress { bar, shown: Once::new() }
    }

    /// Runs `work`, and brings the bar up even if nothing advances it for a long time.
    pub fn ticking<T>(&self, work: impl FnOnce() -> T) -> T {
        if !std::io::stderr().is_terminal() {
            return work();
        }
        let (done, waiting) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while waiting.recv_timeout(QUIET_PERIOD) == Err(RecvTimeoutError::Timeout) {
                    self.advance(0);
                }
            });
            let result = work();
            drop(done);
            result
        })
    }

    pub fn add_to_total(&self, amount: u64) {
        self.bar.inc_length(amount);
    }

    pub fn advance(&self, amount: u64) {
        if self.bar.elapsed() > QUIET_PERIOD {
            self.shown.call_once(|| self.bar.set_draw_target(ProgressDrawTarget::stderr()));
        }
        self.bar.inc(amount);
    }
}
