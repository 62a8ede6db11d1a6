//! Any bytes, as what comes from a relay, and as the payload of its packets.
#![no_main]

#[path = "../../launcher/src/packets.rs"]
mod packets;

use packets::Sorted;

type Result<T> = std::result::Result<T, String>;

fn payload(sorted: &Sorted) -> Vec<u8> {
    sorted.payloads.iter().flat_map(|(_, payload)| payload).copied().collect()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut sorted = Sorted::default();
    if let Ok(length) = sorted.take(bytes) {
        assert!(length >= payload(&sorted).len() + sorted.text.len());
    }

    let (mut sorted, stream) = (Sorted::default(), packets::split(7, bytes).flatten().collect::<Vec<_>>());
    assert_eq!(sorted.take(&stream), Ok(stream.len()));
    assert!(payload(&sorted) == bytes && sorted.text.is_empty());
});
