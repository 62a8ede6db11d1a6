//! Any bytes, as the layout that Lustre reports for a file.
#![no_main]

libfuzzer_sys::fuzz_target!(|layout: &[u8]| ferrule_core::fuzz_lustre_layout(layout));
