//! Answers that are worked out once in a run, however many jobs ask at the same time.

use std::hash::Hash;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anyhow::{Result, anyhow};
use rustc_hash::FxHashMap;

use crate::jobs::{Key, KeyBuilder};

/// An error is kept as its text, since it cannot be cloned.
type Slot<Answer> = Arc<OnceLock<Result<Arc<Answer>, String>>>;

pub struct Memo<Question, Answer>(Mutex<FxHashMap<Question, Slot<Answer>>>);

impl<Question: Eq + Hash, Answer> Memo<Question, Answer> {
    pub fn new() -> Self {
        Memo(Mutex::default())
    }

    pub fn get(&self, question: Question, work: impl FnOnce() -> Result<Answer>) -> Result<Arc<Answer>> {
        let slot = self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(question).or_default().clone();
        let answer = slot.get_or_init(|| work().map(Arc::new).map_err(|error| format!("{error:#}")));
        answer.clone().map_err(|reason| anyhow!(reason))
    }
}

impl<Question: Eq + Hash> Memo<Question, Key> {
    /// Adds to `key` the part that `build` makes.
    pub fn add_to(
        &self,
        key: &mut KeyBuilder,
        question: Question,
        build: impl FnOnce(&mut KeyBuilder) -> Result<()>,
    ) -> Result<()> {
        let work = || {
            let mut part = KeyBuilder::new();
            build(&mut part).map(|()| part.finish())
        };
        self.get(question, work).map(|part| key.include(&part))
    }
}
