//! Any bytes, as either end of PMI-1 may receive them.
#![no_main]

use ferrule_bootstrap::pmi::{Ticket, Message, Spawn, mapping, unescape};
use ferrule_bootstrap::report::News;

const RANKS: usize = 100;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut rest, mut spawn) = (bytes, Spawn::default());
    while let Ok(Some((message, length))) = Message::parse(rest) {
        rest = &rest[length..];
        assert_eq!(Message::parse(&message.to_bytes()).unwrap().unwrap().0, message);
        let _ = (spawn.add(&message), Ticket::key_in(&message));
        for (_, value) in message.fields() {
            let _ = (unescape(value), News::from_hex(value));
            if let Some(nodes) = mapping::parse(value, RANKS) {
                assert_eq!(mapping::parse(&mapping::format(&nodes), RANKS), Some(nodes));
            }
        }
    }
});
