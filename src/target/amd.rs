//! AMD's processors, and the spellings of their triple.
//!
//! A processor that is missing here still links, since its name goes to clang as it is. The table only names
//! bare code objects, says which processors run generic code, and catches mistyped names in the inspector.

/// The triple's first part up to LLVM 22. The runtimes and all releases of clang know this name.
pub(super) const OLD_NAME: &str = "amdgcn";
/// The name from LLVM 23 on. A subarchitecture may follow, as in `amdgpu9.0a` or `amdgpu10.3`.
const NEW_NAME: &str = "amdgpu";

/// A target's number in the flags of an ELF header, and its name.
type Numbered = (u32, &'static str);

/// Each generic target, with the processors that run its code.
#[rustfmt::skip]
const GENERIC_TARGETS: &[(Numbered, &[Numbered])] = &[
    ((0x51, "gfx9-generic"), &[
        (0x2C, "gfx900"), (0x2D, "gfx902"), (0x2E, "gfx904"), (0x2F, "gfx906"), (0x31, "gfx909"), (0x32, "gfx90c"),
    ]),
    ((0x5F, "gfx9-4-generic"), &[(0x4C, "gfx942"), (0x4F, "gfx950")]),
    ((0x52, "gfx10-1-generic"), &[(0x33, "gfx1010"), (0x34, "gfx1011"), (0x35, "gfx1012"), (0x42, "gfx1013")]),
    ((0x53, "gfx10-3-generic"), &[
        (0x36, "gfx1030"), (0x37, "gfx1031"), (0x38, "gfx1032"), (0x39, "gfx1033"), (0x3E, "gfx1034"),
        (0x3D, "gfx1035"), (0x45, "gfx1036"),
    ]),
    ((0x54, "gfx11-generic"), &[
        (0x41, "gfx1100"), (0x46, "gfx1101"), (0x47, "gfx1102"), (0x44, "gfx1103"), (0x43, "gfx1150"),
        (0x4A, "gfx1151"), (0x55, "gfx1152"), (0x58, "gfx1153"), (0x57, "gfx1154"),
    ]),
    ((0x62, "gfx11-7-generic"), &[(0x5D, "gfx1170"), (0x5E, "gfx1171"), (0x5C, "gfx1172")]),
    ((0x59, "gfx12-generic"), &[(0x48, "gfx1200"), (0x4E, "gfx1201")]),
    ((0x5B, "gfx12-5-generic"), &[(0x49, "gfx1250"), (0x5A, "gfx1251")]),
    ((0x63, "gfx13-generic"), &[(0x50, "gfx1310")]),
];

/// The processors that no generic target covers.
#[rustfmt::skip]
const OTHERS: &[Numbered] = &[
    (0x20, "gfx600"), (0x21, "gfx601"), (0x3A, "gfx602"), (0x22, "gfx700"), (0x23, "gfx701"), (0x24, "gfx702"),
    (0x25, "gfx703"), (0x26, "gfx704"), (0x3B, "gfx705"), (0x28, "gfx801"), (0x29, "gfx802"), (0x2A, "gfx803"),
    (0x3C, "gfx805"), (0x2B, "gfx810"), (0x30, "gfx908"), (0x3F, "gfx90a"), (0x40, "gfx940"), (0x4B, "gfx941"),
];

/// The processor or generic target that has this number in an ELF header.
pub fn name_of_number(number: u32) -> Option<&'static str> {
    let families =
        GENERIC_TARGETS.iter().flat_map(|(generic, processors)| processors.iter().chain([generic]));
    families.chain(OTHERS).find(|(known, _)| *known == number).map(|(_, name)| *name)
}

pub(super) fn processors() -> impl Iterator<Item = &'static str> {
    GENERIC_TARGETS.iter().flat_map(|(_, processors)| *processors).chain(OTHERS).map(|(_, name)| *name)
}

/// Whether `processor` runs the code of the target `generic`.
pub(super) fn covers(generic: &str, processor: &str) -> bool {
    GENERIC_TARGETS.iter().any(|((_, name), processors)| {
        *name == generic && processors.iter().any(|(_, name)| *name == processor)
    })
}

/// If `name` is the first part of an AMD triple, its subarchitecture, which may be empty.
pub(super) fn subarchitecture(name: &str) -> Option<&str> {
    let rest = if name == OLD_NAME { "" } else { name.strip_prefix(NEW_NAME)? };
    rest.chars().next().is_none_or(|first| first.is_ascii_digit()).then_some(rest)
}

/// Whether a subarchitecture stands for `processor`. It names one processor, one generic target's family, or all.
pub(super) fn subarchitecture_includes(subarchitecture: &str, processor: &str) -> bool {
    let exact = format!("gfx{}", subarchitecture.replace('.', ""));
    let generic = format!("gfx{}-generic", subarchitecture.replace('.', "-"));
    // Up to gfx8 the families have no generic target, and are named for the first digit of their processors.
    let is_early_family =
        matches!(subarchitecture, "6" | "7" | "8") && processor.starts_with(&format!("{exact}0"));
    subarchitecture.is_empty()
        || processor == exact
        || processor == generic
        || covers(&generic, processor)
        || is_early_family
}
