//! The Make rules that a linker writes for `--dependency-file`.

use bstr::ByteSlice;

/// Removes the files in `removed` from the rules, and adds those in `added` as prerequisites.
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
    let added: Vec<Vec<u8>> =
        added.iter().filter(|name| can_be_escaped(name)).map(|name| escape(name)).collect();
    let mut amended = rules[..first_rule_end].to_vec();
    amended.extend(added.iter().flat_map(|name| [b" \\\n ", &name[..]].concat()));
    amended.extend(&rules[first_rule_end..]);
    amended.extend(added.iter().flat_map(|name| [b"\n", &name[..], b":\n"].concat()));
    amended
}

/// These characters have no escape that both Make and ninja accept, and unescaped Make would read
/// them as the start of another rule or a recipe.
fn can_be_escaped(name: &[u8]) -> bool {
    !name.iter().any(|byte| byte.is_ascii_control() || b";:=|\\".contains(byte))
}

fn escape(name: &[u8]) -> Vec<u8> {
    name.replace(" ", "\\ ").replace("#", "\\#").replace("$", "$$")
}
