//! Any text, as the hints of a file.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| ferrule_core::fuzz_file_hints(text));
