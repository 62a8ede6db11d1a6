//! Any bytes, as a Python stack, as the answers of `addr2line`, and as a journal that a program has written over.
#![no_main]

use std::os::unix::fs::FileExt;

use ferrule_observe::journal::{Event, Journal, Purpose, Reader};
use ferrule_observe::{python, source};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    python::read_stack(bytes);
    source::fuzz_answers(&String::from_utf8_lossy(bytes));

    let (_journal, writer) = Journal::create(Purpose { timeline: true, profile: true }, 4, 0).unwrap();
    let open = |descriptor| std::fs::File::options().read(true).write(true).open(format!("/proc/self/fd/{descriptor}"));
    let [tables, spill] = writer.descriptors().map(|descriptor| open(descriptor).unwrap());
    for piece in bytes.chunks(64).filter(|piece| piece.len() > 3) {
        let word = u32::from_le_bytes([piece[0], piece[1], piece[2], 0]);
        tables.write_all_at(&piece[3..], 8 * u64::from(word)).unwrap();
    }
    let reader = Reader::new(tables, spill);
    let _ = reader.summary();
    reader.blocks().for_each(|block| Event::all_in(&block).for_each(drop));
});
