//! The Make rules that a linker writes for `--dependency-file`.

use bstr::ByteSlice;

/// Takes `removed` out of the rules and puts `added` in.
pub fn amend(rules: &[u8], removed: &[&[u8]], added: &[&[u8]]) -> Vec<u8> {
    let mut rules = rules.to_vec();
    // lld escapes names for Make; the other linkers do not.
    for name in removed.iter().flat_map(|name| [escape(name), name.to_vec()]) {
        rules = rules.replace([b"\n", &name[..], b":\n"].concat(), "");
        for separator in [" \\\n  ", " \\\n ", " "] {
            rules = rules.replace([separator.as_bytes(), &name].concat(), "");
        }
    }

    let line_ends = rules.find_iter("\n");
    let first_rule_end = { line_ends }.find(|&at| !rules[..at].ends_with(b"\\")).unwrap_or(rules.len());
    let added: Vec<Vec<u8>> = added.iter().map(|name| escape(name)).collect();
    let mut amended = rules[..first_rule_end].to_vec();
    amended.extend(added.iter().flat_map(|name| [b" \\\n ", &name[..]].concat()));
    amended.extend(&rules[first_rule_end..]);
    amended.extend(added.iter().flat_map(|name| [b"\n", &name[..], b":\n"].concat()));
    amended
}

fn escape(name: &[u8]) -> Vec<u8> {
    name.replace(" ", "\\ ").replace("#", "\\#").replace("$", "$$")
}
