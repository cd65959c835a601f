//! The filter options that select images by target, format, runtime, number or kernel name.

use anyhow::Result;
use bstr::ByteSlice;

use super::decode;
use super::inventory::Inventory;
use crate::format::demangle::demangle;
use crate::format::kernel::Kernel;
use crate::input::image::{DeviceImage, ImageFormat};
use crate::sys::parallel::JobLimit;
use crate::target::{OffloadKind, split_target_id};

/// An image must pass every option that is given, by any one of its values.
#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Only images built for these, such as sm_90a or gfx90a (with any features)
    #[arg(long, value_delimiter = ',')]
    arch: Vec<String>,
    /// Only these formats: cubin, ptx, hsaco, bitcode, ltoir, spirv, elf...
    #[arg(long, value_delimiter = ',', value_parser = parse_format)]
    format: Vec<String>,
    /// Only images for these runtimes: cuda, hip, openmp, sycl, none
    #[arg(long, value_delimiter = ',', value_parser = parse_kind)]
    kind: Vec<OffloadKind>,
    /// Only the images with these numbers, as `ls` shows them
    #[arg(long, value_delimiter = ',', value_name = "N")]
    image: Vec<usize>,
    /// Only kernels whose name, mangled or not, holds this text, and the images that have one
    #[arg(long, value_name = "TEXT")]
    kernel: Vec<String>,
}

fn parse_format(text: &str) -> Result<String, String> {
    let is_known = ImageFormat::NAMES.contains(&text) || text.starts_with("kind-");
    is_known
        .then(|| text.to_owned())
        .ok_or_else(|| format!("the formats are {}", ImageFormat::NAMES.join(", ")))
}

fn parse_kind(text: &str) -> Result<OffloadKind, &'static str> {
    let numbered = || text.parse().ok().map(OffloadKind::from_number);
    OffloadKind::from_name(text.as_bytes())
        .or_else(numbered)
        .ok_or("the kinds are cuda, hip, openmp, sycl and none")
}

fn passes<T>(wanted: &[T], matches: impl Fn(&T) -> bool) -> bool {
    wanted.is_empty() || wanted.iter().any(matches)
}

impl Filter {
    pub fn select<'a>(&self, inventory: &'a Inventory, jobs: JobLimit) -> Result<Vec<&'a DeviceImage>> {
        let images: Vec<&DeviceImage> =
            inventory.images().filter(|image| self.passes_by_header(image)).collect();
        if self.kernel.is_empty() {
            return Ok(images);
        }
        let passed = decode::each(&images, jobs, |image, data| Ok(!self.kernels(image, &data)?.is_empty()))?;
        Ok(images.into_iter().zip(passed).filter_map(|(image, passed)| passed.then_some(image)).collect())
    }

    pub fn kernels(&self, image: &DeviceImage, data: &[u8]) -> Result<Vec<Kernel>> {
        let mut kernels = decode::kernels(image, data)?;
        kernels.retain(|Kernel { name, .. }| {
            passes(&self.kernel, |text| name.contains_str(text) || demangle(name).contains(text))
        });
        Ok(kernels)
    }

    fn passes_by_header(&self, image: &DeviceImage) -> bool {
        let (processor, _) = split_target_id(&image.target.arch);
        passes(&self.arch, |arch| arch == processor || *arch == image.target.to_string())
            && passes(&self.format, |format| *format == image.format.to_string())
            && passes(&self.kind, |kind| *kind == image.kind)
            && passes(&self.image, |number| *number == image.number)
    }
}
