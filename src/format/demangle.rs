//! Readable C++ names.

use std::fmt;

use bstr::ByteSlice;
use cpp_demangle::DemangleOptions;

use crate::origin::{Printable, is_terminal_control};

/// A symbol's name as the source code spells it, safe to print on a terminal.
pub fn demangle(name: &[u8]) -> String {
    demangle_with(name, DemangleOptions::new())
}

pub fn demangle_without_parameters(name: &[u8]) -> String {
    demangle_with(name, DemangleOptions::new().no_params())
}

fn demangle_with(name: &[u8], options: DemangleOptions) -> String {
    // Without the check a kernel named `i` would read as the type `int`.
    let symbol = name.starts_with(b"_Z").then(|| cpp_demangle::Symbol::new(name).ok()).flatten();
    let options = options.no_return_type();
    let mut readable = BoundedName(String::new());
    match symbol.map(|symbol| symbol.structured_demangle(&mut readable, &options)) {
        Some(Ok(())) if !readable.0.contains(is_terminal_control) => readable.0,
        _ => Printable(name).to_string(),
    }
}

/// Whether a C++ name is that of a variable which is `static` in a namespace, or lies in an unnamed one.
pub fn is_static_variable(name: &[u8]) -> bool {
    let Some(mut rest) = name.strip_prefix(b"_ZN") else { return name.starts_with(b"_ZL") };
    // Each namespace is its length and then its name.
    loop {
        let (digits, after) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let length = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
        match length.and_then(|length| after.split_at_checked(length)) {
            Some((namespace, _)) if namespace.starts_with(b"_GLOBAL__N_") => return true,
            Some((_, next)) => rest = next,
            None => return rest.starts_with(b"L"),
        }
    }
}

/// Like [`demangle`], and without the `__nv_static_N_MODULE_` that `nvcc -dc` puts before a private name.
pub fn demangle_without_module(name: &[u8]) -> String {
    let own_name = || {
        let (length, rest) = name.strip_prefix(b"__nv_static_")?.split_once_str("_")?;
        rest.get(length.to_str().ok()?.parse::<usize>().ok()?..)?.strip_prefix(b"_")
    };
    demangle(own_name().unwrap_or(name))
}

/// Stops the demangler at a length limit, since back-references can expand a short name to gigabytes.
struct BoundedName(String);

impl fmt::Write for BoundedName {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        const MAX_LENGTH: usize = 64 << 10;
        self.0.push_str(text);
        if self.0.len() > MAX_LENGTH { Err(fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_are_not_mangled_or_that_explode_stay_as_they_are() {
        let doubling = |levels: usize| -> String {
            let pair = |level: u8| format!("S_IS{0}_S{0}_E", char::from(level));
            format!(
                "_Z1f1pIiiE{}",
                (b'0'..=b'9').chain(b'A'..=b'Z').take(levels).map(pair).collect::<String>()
            )
        };
        assert_eq!(demangle(doubling(1).as_bytes()), "f(p<int, int>, p<p<int, int>, p<int, int> >)");
        assert_eq!(demangle(doubling(30).as_bytes()), doubling(30));
        assert_eq!(demangle(b"i"), "i");
    }
}
