//! Fuzzes the parser that `FATLINK_FUZZ_PARSER` names.

#![no_main]

use std::sync::LazyLock;

static PARSER: LazyLock<String> =
    LazyLock::new(|| std::env::var("FATLINK_FUZZ_PARSER").expect("name a parser"));

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    fatlink::fuzz::run(&PARSER, data);
});
