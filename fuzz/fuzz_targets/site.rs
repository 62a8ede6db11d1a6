//! Any bytes, as a site's file of defaults.
#![no_main]

use ferrule_core::{Settings, SiteDefaults};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(defaults) = SiteDefaults::parse("ferrule.conf".as_ref(), bytes) {
        let (_, warnings) = Settings::from_variables(defaults.variables()).expect("each value has been checked");
        assert!(warnings.is_empty());
    }
});
