//! Device code that is still to be linked, whichever compiler's container it came in.

use std::sync::OnceLock;

use anyhow::Result;

use super::carrier;
use crate::bytes::Bytes;
use crate::format::fatbin::{self, Kind};
use crate::format::{Format, bundle, cubin};
use crate::target::{Family, Form, OffloadKind, Target};

pub struct Image {
    pub kind: OffloadKind,
    pub target: Target,
    /// What clang 19 records for LTO, separated by commas.
    pub features: Vec<u8>,
    storage: Storage,
}

enum Storage {
    Plain(Bytes),
    /// Usually compressed, and expanded only if someone needs more than its header.
    InFatbin {
        entry: fatbin::FatbinEntry,
        module: usize,
        expanded: OnceLock<Bytes>,
    },
}

impl Image {
    pub fn packaged(image: carrier::Image) -> Image {
        let features = image.entry.value(b"feature").to_vec();
        Image { kind: image.kind, target: image.target, features, storage: Storage::Plain(image.entry.image) }
    }

    /// From a section of an object of clang's old driver. The host's section gives none.
    pub fn bundled(id: bundle::Id, data: Bytes) -> Option<Image> {
        Some(Image { kind: id.kind?, target: id.target, features: Vec::new(), storage: Storage::Plain(data) })
    }

    /// From the fat binary of an object's module with this index. Kinds that nvlink does not
    /// link give none.
    pub fn in_fatbin(entry: fatbin::FatbinEntry, module: usize) -> Option<Image> {
        let target = Target { triple: cubin::TRIPLE.to_owned(), arch: entry.sm.to_string() };
        let is_linkable = matches!(entry.kind, Kind::CUBIN | Kind::PTX | Kind::LTO_IR);
        let storage = Storage::InFatbin { entry, module, expanded: OnceLock::new() };
        is_linkable.then_some(Image { kind: OffloadKind::Cuda, target, features: Vec::new(), storage })
    }

    /// Which source file of an nvcc object it was compiled from.
    pub fn module(&self) -> Option<usize> {
        match self.storage {
            Storage::Plain(_) => None,
            Storage::InFatbin { module, .. } => Some(module),
        }
    }

    /// NVIDIA's own form for LTO, which only nvlink reads.
    pub fn is_lto_ir(&self) -> bool {
        matches!(&self.storage, Storage::InFatbin { entry, .. } if entry.kind == Kind::LTO_IR)
    }

    /// Whether nvcc marked it as built for the debugger.
    pub fn is_debug(&self) -> bool {
        matches!(&self.storage, Storage::InFatbin { entry, .. } if entry.has_debug_info())
    }

    pub fn format(&self) -> Format {
        match &self.storage {
            Storage::Plain(data) => Format::of(data),
            Storage::InFatbin { entry, .. } if entry.kind == Kind::CUBIN => Format::Cubin,
            Storage::InFatbin { entry, .. } if entry.kind == Kind::PTX => Format::Ptx,
            Storage::InFatbin { .. } => Format::Unknown,
        }
    }

    /// How loosely it fits a link for `gpu`, if it does. Bitcode for one of AMD's generic targets
    /// can be linked for each processor that would run it.
    pub fn distance_to(&self, gpu: &Target) -> Option<u32> {
        let is_amd_bitcode = || self.target.family() == Some(Family::Amd) && self.format() == Format::Bitcode;
        self.target
            .link_distance(self.form(), gpu)
            .or_else(|| self.target.runs_on(Form::Machine, gpu).filter(|_| is_amd_bitcode()))
    }

    pub fn form(&self) -> Form {
        if self.is_lto_ir() || self.format() == Format::Ptx { Form::Portable } else { Form::Machine }
    }

    pub fn data(&self) -> Result<&Bytes> {
        match &self.storage {
            Storage::Plain(data) => Ok(data),
            Storage::InFatbin { entry, expanded, .. } => {
                if let Some(data) = expanded.get() {
                    return Ok(data);
                }
                let data = entry.image()?;
                Ok(expanded.get_or_init(|| data))
            }
        }
    }
}
