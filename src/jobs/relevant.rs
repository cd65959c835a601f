//! The digest of an input that the commands read only in part, worked out once for all the jobs that read it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use super::key::KeyBuilder;

/// Gets an input's bytes, and returns the only parts that matter, or `None` for all of it.
type Pick = fn(&[u8]) -> Option<Vec<&[u8]>>;

pub struct RelevantParts {
    pick: Pick,
    is_claimed: AtomicBool,
    digest: OnceLock<Option<blake3::Hash>>,
}

impl RelevantParts {
    pub fn new(pick: Pick) -> RelevantParts {
        RelevantParts { pick, is_claimed: AtomicBool::new(false), digest: OnceLock::new() }
    }

    /// Works out the digest, unless another job has begun to. Jobs with the same inputs so share that work,
    /// where one would otherwise wait for the other at each input.
    pub(super) fn prepare(&self, data: &[u8]) {
        if !self.is_claimed.swap(true, Ordering::Relaxed) {
            self.digest(data);
        }
    }

    pub(super) fn digest(&self, data: &[u8]) -> Option<blake3::Hash> {
        *self.digest.get_or_init(|| {
            let mut key = KeyBuilder::new();
            key.list((self.pick)(data)?);
            Some(key.finish().digest)
        })
    }
}
