//! `--wrapper-reproduce` for a link with nvcc's command line.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use bstr::ByteSlice;

use super::line::{Item, list_of};
use crate::link::args::request::Request;
use crate::link::reproduce::{self, Mirror, Syntax, add_libraries, forwarded_argument};
use crate::sys::path::os_string;

/// `items` is the line with objects in place of its sources. The C library and the toolkit's libraries are left
/// to the nvcc of the replay.
pub fn pack_if_asked(request: &Request, items: &[Item]) -> Result<()> {
    reproduce::pack_as(Syntax::Nvcc, request, |mirror, _, _| {
        let libraries = [list_of(items, b'L', Item::folder), list_of(items, b'l', Item::library)].concat();
        add_libraries(mirror, libraries, Vec::new());
        items.iter().flat_map(|item| relocate(mirror, item)).collect()
    })
}

fn relocate(mirror: &mut Mirror, item: &Item) -> Vec<OsString> {
    let mut with_list = |list: &[u8], relocate: fn(&mut Mirror, &[u8]) -> Vec<u8>| {
        let moved = bstr::join(",", list.split_str(",").map(|value| relocate(mirror, value)));
        let mut words = item.words.clone();
        let last = words.pop().unwrap_or_default();
        words.push(os_string(&[&last.as_bytes()[..last.len() - list.len()], &moved].concat()));
        words
    };
    let placed = item.value_of("o output-file odir output-directory");
    if let Some(list) = placed.or(item.folder()) {
        with_list(list, |mirror, path| {
            mirror.place(Path::new(&os_string(path))).into_os_string().into_encoded_bytes()
        })
    } else if let Some(list) =
        item.value_of("Xlinker linker-options Xcompiler compiler-options Xnvlink nvlink-options")
    {
        with_list(list, forwarded_argument)
    } else {
        item.input().map_or_else(|| item.words.clone(), |input| vec![mirror.add_file(input).into()])
    }
}
