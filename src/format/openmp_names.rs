//! The weak symbols that clang makes for the private parts of OpenMP code. They have the source file's ID in
//! their names, in hexadecimal, and so are unique only if no two objects compile the same part of that file.
//!
//! A target region is `__omp_offloading_DEVICE_FILE_FUNCTION_lLINE`. The pointer through which the device
//! reaches a static variable is `VARIABLE_FILE_decl_tgt_ref_ptr`.

use bstr::ByteSlice;
use rustc_hash::FxHashSet;

use super::symbols::Symbol;

const REGION_START: &[u8] = b"__omp_offloading_";

#[derive(Clone, Copy)]
pub struct PrivateName<'a> {
    /// As in its offload entry.
    pub name: &'a [u8],
    /// The weak symbol by whose address the host knows it.
    pub symbol: &'a [u8],
    /// The symbol of the function or the variable.
    pub owner: &'a [u8],
    pub stem: Stem<'a>,
}

/// The part of a name that is replaced to make it unique. All regions of one source file share theirs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stem<'a> {
    pub text: &'a [u8],
    /// The start and the end of the file's ID in `text`.
    id: (usize, usize),
}

impl<'a> PrivateName<'a> {
    /// The names among a host object's global symbols.
    pub fn all_in(symbols: &[Symbol<'a>]) -> Vec<PrivateName<'a>> {
        let parse =
            |symbol: &Symbol<'a>| Self::of_region(symbol.name).or_else(|| Self::of_pointer(symbol.name));
        let mut names: Vec<PrivateName> = symbols.iter().filter_map(parse).collect();
        if !names.is_empty() {
            let global: FxHashSet<&[u8]> = symbols.iter().map(|symbol| symbol.name).collect();
            // The ID of a pointer may really be the end of a global variable's name.
            let with_id = |name: &PrivateName<'a>| &name.stem.text[..name.stem.id.1];
            names.retain(|name| match name.name.starts_with(REGION_START) {
                true => !global.contains(name.owner),
                false => !global.contains(with_id(name)),
            });
        }
        names
    }

    /// The host identifies a region by the address of `.NAME.region_id`.
    fn of_region(symbol: &'a [u8]) -> Option<PrivateName<'a>> {
        let name = symbol.strip_prefix(b".")?.strip_suffix(b".region_id")?;
        let rest = name.strip_prefix(REGION_START)?.splitn_str(3, "_").nth(2)?;
        let (owner, _line) = rest.rsplit_once_str("_l")?;
        let text = &name[..name.len() - rest.len()];
        let stem = Stem { text, id: (REGION_START.len(), text.len()) };
        may_be_private(owner).then_some(PrivateName { name, symbol, owner, stem })
    }

    fn of_pointer(name: &'a [u8]) -> Option<PrivateName<'a>> {
        let (owner, id) = name.strip_suffix(b"_decl_tgt_ref_ptr")?.rsplit_once_str("_")?;
        let stem = Stem { text: name, id: (owner.len() + 1, owner.len() + 1 + id.len()) };
        // Its entry has a symbol too, which starts with a dot.
        (!id.is_empty() && id.iter().all(u8::is_ascii_hexdigit) && !name.starts_with(b"."))
            .then_some(PrivateName { name, symbol: name, owner, stem })
    }
}

/// A function that is inlined has no symbol, and then only its name can tell. A C name does not, and a C++ name
/// is not parsed, so a yes can be wrong. That costs only a second copy of a kernel.
fn may_be_private(function: &[u8]) -> bool {
    let has_static_part = function.windows(2).any(|pair| pair[0] == b'L' && pair[1].is_ascii_digit());
    // An unnamed namespace, and a lambda or an unnamed type without linkage.
    let has_unnamed_part = function.contains_str("_GLOBAL__N_") || function.contains_str("$_");
    !function.starts_with(b"_Z") || has_static_part || has_unnamed_part
}

impl Stem<'_> {
    /// A stem of the same length with another ID, which depends on `seed`.
    pub fn variant(&self, seed: usize) -> Vec<u8> {
        let hash = blake3::hash(&[self.text, &seed.to_le_bytes()].concat()).to_hex();
        let mut text = self.text.to_vec();
        let digits = text[self.id.0..self.id.1].iter_mut().filter(|byte| **byte != b'_');
        digits.zip(hash.bytes()).for_each(|(digit, new)| *digit = new);
        text
    }
}
