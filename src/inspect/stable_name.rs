//! Names of kernels and variables that stay the same from one build to the next.

use crate::format::demangle::demangle_without_module;

/// These mark an identifier with a hash of its source file's path or contents, or with a library's version.
const GENERATED_NAMES: [&str; 11] = [
    "_GLOBAL__N",
    "_INTERNAL_",
    "__intern__",
    "__static__",
    ".intern.",
    ".static.",
    "CUB_",
    "THRUST_",
    "__omp_offloading_",
    "__cudaRegisterLinkedBinary",
    "__hip_",
];

/// A name without the hashes and version numbers that differ from build to build.
pub fn stable_name(name: &[u8]) -> String {
    let is_separator = |character: char| !character.is_ascii_alphanumeric();
    let is_number =
        |word: &&str| word.trim_end_matches(is_separator).bytes().all(|byte| byte.is_ascii_hexdigit());
    let readable = demangle_without_module(name);
    let identifiers =
        readable.split_inclusive(|character| is_separator(character) && !"_.".contains(character));
    let stable = |identifier: &str| match GENERATED_NAMES.iter().any(|marker| identifier.contains(marker)) {
        true => identifier.split_inclusive(is_separator).filter(|word| !is_number(word)).collect(),
        false => identifier.to_owned(),
    };
    identifiers.map(stable).collect::<Vec<String>>().concat()
}

#[cfg(test)]
mod tests {
    use super::stable_name;

    #[test]
    fn only_generated_numbers_are_left_out_of_names() {
        for (old, new, is_same) in [
            (
                "__nv_static_23__be8cfbee_4_s_cu__Z2fnv__Z2stv",
                "__nv_static_23__0a1b2c3d_4_s_cu__Z2fnv__Z2stv",
                true,
            ),
            ("_ZN3cub21CUB_200700_SM_800_9004scanEv", "_ZN3cub17CUB_200802_SM_9004scanEv", true),
            ("_ZL3ownv__intern__1f2e3d4c5b6a7988", "_ZL3ownv__intern__88796a5b4c3d2e1f", true),
            ("__omp_offloading_fe00_1a2b3c_top_l4", "__omp_offloading_803_99aa_top_l4", true),
            (
                "__nv_static_23__be8cfbee_4_s_cu__Z2fnv__Z2stv",
                "__nv_static_23__be8cfbee_4_s_cu__Z2fnv__Z2suv",
                false,
            ),
            (
                "__nv_static_9__1a2b3c4d__ZN19_GLOBAL__N_1a2b3c4d1kEv",
                "__nv_static_9__ffeeddcc__ZN19_GLOBAL__N_ffeeddcc1kEv",
                true,
            ),
            ("gemm_128_64", "gemm_256_64", false),
            ("_Z4gemmILi128EEvv", "_Z4gemmILi256EEvv", false),
        ] {
            assert_eq!(
                stable_name(old.as_bytes()) == stable_name(new.as_bytes()),
                is_same,
                "{old} and {new}"
            );
        }
    }
}
