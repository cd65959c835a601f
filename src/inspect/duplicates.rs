//! Images that are stored more than once.

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::decode;
use crate::input::image::DeviceImage;
use crate::sys::parallel::JobLimit;

/// Images with the same bytes once decompressed, in the order of the inputs.
pub struct Copies<'a>(pub Vec<&'a DeviceImage>);

impl Copies<'_> {
    /// The stored size of all copies but the first.
    pub fn waste(&self) -> u64 {
        self.0[1..].iter().map(|image| image.stored_size).sum()
    }
}

/// Finds duplicate images, the most wasteful first. Only images with the same size as another are decoded.
pub fn find<'a>(images: &[&'a DeviceImage], jobs: JobLimit) -> Result<Vec<Copies<'a>>> {
    let mut of_size: FxHashMap<u64, usize> = FxHashMap::default();
    for image in images {
        *of_size.entry(image.size).or_default() += 1;
    }
    let suspects: Vec<&DeviceImage> =
        images.iter().copied().filter(|image| image.size > 0 && of_size[&image.size] > 1).collect();
    let digests = decode::each(&suspects, jobs, |_, data| Ok(blake3::hash(&data)))?;
    let mut by_digest: FxHashMap<blake3::Hash, Vec<&DeviceImage>> = FxHashMap::default();
    for (image, digest) in suspects.into_iter().zip(digests) {
        by_digest.entry(digest).or_default().push(image);
    }
    let mut found: Vec<Copies> = by_digest.into_values().filter(|same| same.len() > 1).map(Copies).collect();
    found.sort_by_key(|copies| (Reverse(copies.waste()), copies.0[0].number));
    Ok(found)
}
