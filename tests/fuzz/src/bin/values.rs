//! libFuzzer on [`polyop_fuzz::values`].
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| polyop_fuzz::values(bytes));
