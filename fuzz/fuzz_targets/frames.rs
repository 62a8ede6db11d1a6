//! Every parser of what arrives from another process.
#![no_main]

use ferrule_core::Datatype;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match input {
        [0, bytes @ ..] => ferrule_transports::tcp::fuzz::greeting(bytes),
        [1, piece, bytes @ ..] => ferrule_transports::tcp::fuzz::stream(1 + usize::from(*piece), bytes),
        [2, bytes @ ..] => ferrule_transports::fuzz_packets(bytes),
        [3, bytes @ ..] => ferrule_core::fuzz_header(bytes),
        // Each byte stands for a word, since nearly all words of a description are small.
        [4, bytes @ ..] => {
            let word = |&byte: &u8| if byte < 0xc0 { i64::from(byte) - 8 } else { 1 << (byte - 0xc0) };
            datatype(&bytes.iter().map(word).flat_map(i64::to_le_bytes).collect::<Vec<_>>());
        }
        [5, bytes @ ..] => ferrule_transports::fuzz_note(bytes),
        [6, bytes @ ..] => ferrule_core::fuzz_window_header(bytes),
        [7, bytes @ ..] => ferrule_core::fuzz_notice(bytes),
        [8, bytes @ ..] => ferrule_core::fuzz_share(bytes),
        _ => {}
    }
});

/// Whatever type is accepted keeps its data inside the bounds that a window would check.
fn datatype(bytes: &[u8]) {
    let Ok(datatype) = Datatype::from_bytes(bytes) else { return };
    let (data, len) = (datatype.footprint(1).unwrap(), datatype.size().min(200));
    for bytes in [0..len, datatype.size() - len..datatype.size()] {
        let mut visited = 0;
        datatype.for_each_run(bytes, |at, len| {
            assert!(data.start <= at && at + len as isize <= data.end);
            visited += len;
        });
        assert_eq!(visited, len);
    }
}
