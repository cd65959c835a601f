//! Compressed bundles, with the forms that no current tool writes: version 1, and zlib.

use std::io::Write;

use crate::harness::Sandbox;

#[test]
fn every_form_gives_the_bundlers_bytes() {
    let sandbox = Sandbox::new();
    sandbox.script("bundles-make", &[]).succeeds();
    let plain = sandbox.read("plain");
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::default());
    zlib.write_all(&plain).unwrap();
    for (name, method, stream) in
        [("v1-zlib", 0, zlib.finish().unwrap()), ("v1", 1, zstd::encode_all(&plain[..], 3).unwrap())]
    {
        let size = (plain.len() as u32).to_le_bytes();
        sandbox.write(name, [b"CCOB", &[1, 0, method, 0], &size, &[0; 8][..], &stream].concat());
    }
    sandbox.script("bundles-check", &[]).succeeds();
}
