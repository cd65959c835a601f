//! The kernels and variables of images, each decoded at most once however many GPUs are checked.

use std::collections::BTreeSet;

use anyhow::Result;
use bstr::ByteSlice;
use object::elf::{STT_FUNC, STT_SECTION};
use rustc_hash::{FxHashMap, FxHashSet};

use super::decode;
use crate::format::Format;
use crate::format::elf::Elf;
use crate::input::image::DeviceImage;
use crate::sys::parallel::JobLimit;

pub type Names = BTreeSet<Vec<u8>>;

#[derive(Default)]
pub struct Exports {
    pub kernels: Names,
    /// The kernels with internal linkage. Another source file may have a different kernel of the same name.
    pub private_kernels: Names,
    /// Those that host code could name. They are known only for machine code.
    pub variables: Names,
}

pub struct Catalog {
    pub jobs: JobLimit,
    /// By image number.
    known: FxHashMap<usize, Exports>,
}

impl Catalog {
    pub fn new(jobs: JobLimit) -> Catalog {
        Catalog { jobs, known: FxHashMap::default() }
    }

    /// What `images` have between them. An image whose symbols cannot be read adds nothing.
    pub fn exports(&mut self, images: &[&DeviceImage]) -> Result<Exports> {
        let is_new =
            |image: &&DeviceImage| decode::has_symbols(image) && !self.known.contains_key(&image.number);
        let new: Vec<&DeviceImage> = images.iter().copied().filter(is_new).collect();
        let decoded = decode::each(&new, self.jobs, |image, data| read(image, &data))?;
        self.known.extend(new.iter().map(|image| image.number).zip(decoded));
        let mut all = Exports::default();
        for exports in images.iter().filter_map(|image| self.known.get(&image.number)) {
            all.kernels.extend(exports.kernels.iter().cloned());
            all.private_kernels.extend(exports.private_kernels.iter().cloned());
            all.variables.extend(exports.variables.iter().cloned());
        }
        Ok(all)
    }
}

fn read(image: &DeviceImage, data: &[u8]) -> Result<Exports> {
    let kernels: Names = decode::kernels(image, data)?.into_iter().map(|kernel| kernel.name).collect();
    let global: FxHashSet<&[u8]> =
        decode::global_symbols(image, data)?.into_iter().map(|symbol| symbol.name).collect();
    let is_private = |name: &&Vec<u8>| !global.contains(&name[..]) || is_mangled_as_internal(name);
    let private_kernels: Names = kernels.iter().filter(is_private).cloned().collect();
    let mut variables = Names::new();
    if Format::of(data).is_elf() {
        for (name, symbol) in Elf::parse(data)?.named_symbols()? {
            let is_data =
                symbol.is_defined() && symbol.size > 0 && ![STT_FUNC, STT_SECTION].contains(&symbol.kind);
            variables.extend((is_data && is_users_variable(name)).then(|| name.to_vec()));
        }
    }
    Ok(Exports { kernels, private_kernels, variables })
}

/// Clang makes every kernel's symbol global, so only the name shows `static` or an unnamed namespace.
fn is_mangled_as_internal(name: &[u8]) -> bool {
    let mut rest = name.strip_prefix(b"_ZN").or_else(|| name.strip_prefix(b"_Z")).unwrap_or_default();
    // Skip the namespaces, each a length and a name.
    while name.starts_with(b"_ZN")
        && let digits @ 1.. = rest.iter().take_while(|byte| byte.is_ascii_digit()).count()
    {
        let length: usize = rest[..digits].to_str_lossy().parse().unwrap_or(usize::MAX);
        rest = rest[digits..].get(length..).unwrap_or_default();
    }
    rest.starts_with(b"L") || name.contains_str("_GLOBAL__N")
}

/// Leaves out the compiler's own data, the statics of functions, and the constants that the headers of
/// libcu++ and Thrust put into every file.
fn is_users_variable(name: &[u8]) -> bool {
    let is_mangled = [&b"_ZN"[..], b"_ZL", b"__nv_static_"].iter().any(|prefix| name.starts_with(prefix));
    let is_reserved = matches!(name, [b'.' | b'$', ..] | [b'_', b'_' | b'A'..=b'Z', ..] | b"_param");
    let is_from_header =
        name.contains_str("_INTERNAL_") && (name.contains_str("4cuda") || name.contains_str("6thrust"));
    (is_mangled || !is_reserved) && !is_from_header && !name.ends_with(b".kd")
}
