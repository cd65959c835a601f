//! Attributes every byte of the inputs to a label, and sums the sizes as a tree.

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::decode;
use super::duplicates::{self, Copies};
use super::inventory::{File, Inventory, Member};
use crate::format::demangle::demangle;
use crate::format::kernel::Kernel;
use crate::input::image::DeviceImage;
use crate::origin::{Origin, Printable};
use crate::sys::parallel::JobLimit;

const HOST: &str = "[host code and data]";
const CONTAINERS: &str = "[container headers and padding]";
const ARCHIVE: &str = "[archive index and headers]";
const UNRELATED: &str = "[files without device code]";
const OUTSIDE_KERNELS: &str = "[outside kernels: functions, data, tables]";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Dimension {
    #[value(alias = "arch")]
    Gpu,
    Format,
    File,
    /// An archive's member, or a file that is no archive
    Member,
    Section,
    Image,
    Kernel,
}

#[derive(Default, Serialize)]
pub struct Node {
    pub name: String,
    /// Bytes in the file. The children's stored sizes add up to this.
    pub stored_size: u64,
    /// The same bytes, decompressed.
    pub size: u64,
    /// Sorted largest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Node>,
    #[serde(skip)]
    index: FxHashMap<String, usize>,
}

impl Node {
    fn add(&mut self, mut path: impl Iterator<Item = String>, stored_size: u64, size: u64) {
        self.stored_size += stored_size;
        self.size += size;
        let Some(name) = path.next() else { return };
        let index = *self.index.entry(name).or_insert_with_key(|name| {
            self.children.push(Node { name: name.clone(), ..Node::default() });
            self.children.len() - 1
        });
        self.children[index].add(path, stored_size, size);
    }

    /// Sorts every level, and folds the rows after the first `limit` into one.
    pub fn finish(&mut self, limit: usize) {
        self.index = FxHashMap::default();
        self.children
            .sort_by(|a, b| (Reverse(a.stored_size), &a.name).cmp(&(Reverse(b.stored_size), &b.name)));
        if self.children.len() > limit.saturating_add(1) {
            let rest = self.children.split_off(limit);
            let mut folded = Node { name: format!("[{} more]", rest.len()), ..Node::default() };
            rest.iter().for_each(|node| folded.add(std::iter::empty(), node.stored_size, node.size));
            self.children.push(folded);
        }
        self.children.iter_mut().for_each(|child| child.finish(limit));
    }
}

pub struct Breakdown<'a> {
    pub root: Node,
    pub duplicates: Vec<Copies<'a>>,
    pub leftovers: Vec<&'a DeviceImage>,
    pub hidden: Vec<&'a DeviceImage>,
}

pub fn measure<'a>(inventory: &'a Inventory, by: &[Dimension], jobs: JobLimit) -> Result<Breakdown<'a>> {
    let images: Vec<&DeviceImage> = inventory.images().collect();
    let kernels = match by.contains(&Dimension::Kernel) {
        true => decode::each(&images, jobs, |image, data| {
            let sized = |kernel: &Kernel| Some((demangle(&kernel.name), kernel.code_size?));
            Ok(decode::kernels(image, &data)?.iter().filter_map(sized).collect())
        })?,
        false => Vec::new(),
    };
    let mut tally = Tally {
        root: Node::default(),
        by,
        kernels: kernels.into_iter(),
        file: String::new(),
        ratio: Ratio::default(),
    };
    inventory.files.iter().for_each(|file| tally.add_file(file));
    tally.ratio = Ratio::new(inventory.unrelated_size, inventory.unrelated_size);
    tally.add_other(None, UNRELATED, inventory.unrelated_size);
    Ok(Breakdown {
        root: tally.root,
        duplicates: duplicates::find(&images, jobs)?,
        hidden: images.iter().copied().filter(|image| image.holder.is_hidden).collect(),
        leftovers: images.into_iter().filter(|image| image.is_leftover()).collect(),
    })
}

struct Tally<'a> {
    root: Node,
    by: &'a [Dimension],
    /// The names and sizes of the kernels in each image that has not been added yet.
    kernels: std::vec::IntoIter<Vec<(String, u64)>>,
    /// The name of the file that is being added, and how a wheel has compressed it.
    file: String,
    ratio: Ratio,
}

/// Divides the stored size of something compressed among its pieces, in proportion to their sizes.
#[derive(Default)]
struct Ratio {
    stored_left: u64,
    size_left: u64,
}

impl Ratio {
    fn new(stored_size: u64, size: u64) -> Ratio {
        Ratio { stored_left: stored_size, size_left: size }
    }

    /// The share of the next `size` bytes. The last piece takes what is left, so the shares add up.
    fn take(&mut self, size: u64) -> u64 {
        let share = match self.size_left {
            left if size >= left => self.stored_left,
            left => (u128::from(self.stored_left) * u128::from(size) / u128::from(left)) as u64,
        };
        self.stored_left -= share;
        self.size_left = self.size_left.saturating_sub(size);
        share
    }
}

impl Tally<'_> {
    fn add_file(&mut self, file: &File) {
        let members: u64 = file.members.iter().map(|member| member.part.data.len() as u64).sum();
        self.file = file.part.origin.to_string();
        self.ratio = Ratio::new(file.stored_size(), file.size());
        file.members.iter().for_each(|member| self.add_member(member));
        self.add_other(Some(&file.part.origin), ARCHIVE, file.size().saturating_sub(members));
    }

    fn add_member(&mut self, member: &Member) {
        let whole = member.part.data.len() as u64;
        let containers: u64 = match member.holders.first() {
            Some(first) if first.section_name().is_none() && !first.is_hidden => whole,
            _ => whole.min(member.holders.iter().map(|holder| holder.bytes.len() as u64).sum()),
        };
        // Entries may overlap, so cap their total at the size of the containers.
        let mut left = containers;
        for image in &member.images {
            let stored_size = image.stored_size.min(left);
            left -= stored_size;
            self.add_image(image, stored_size);
        }
        self.add_other(Some(&member.part.origin), CONTAINERS, left);
        self.add_other(Some(&member.part.origin), HOST, whole - containers);
    }

    /// Estimates a kernel's share of a compressed image from its share of the decompressed image.
    fn add_image(&mut self, image: &DeviceImage, stored_size: u64) {
        let mut parts = self.kernels.next().unwrap_or_default();
        parts.push((OUTSIDE_KERNELS.to_owned(), u64::MAX));
        let mut ratio = Ratio::new(stored_size, image.size);
        for (kernel, size) in parts {
            let size = size.min(ratio.size_left);
            let path = self.by.iter().map(|dimension| match dimension {
                Dimension::Gpu => image.target.to_string(),
                Dimension::Format => image.format.to_string(),
                Dimension::File => self.file.clone(),
                Dimension::Member => image.origin().to_string(),
                Dimension::Section => {
                    Printable(image.holder.section_name().unwrap_or(b"[no section]")).to_string()
                }
                Dimension::Image => format!("image {}: {} {}", image.number, image.target, image.format),
                Dimension::Kernel => kernel.clone(),
            });
            self.root.add(path, self.ratio.take(ratio.take(size)), size);
        }
    }

    /// Adds bytes that belong to no image, as a leaf called `label` under their file or member.
    fn add_other(&mut self, origin: Option<&Origin>, label: &str, size: u64) {
        let mut path: Vec<String> = Vec::new();
        for dimension in self.by {
            match (dimension, origin) {
                (Dimension::File, Some(_)) => path.push(self.file.clone()),
                (Dimension::Member, Some(origin)) if label != ARCHIVE => path.push(origin.to_string()),
                _ => {
                    path.push(label.to_owned());
                    break;
                }
            }
        }
        if size > 0 {
            self.root.add(path.into_iter(), self.ratio.take(size), size);
        }
    }
}
