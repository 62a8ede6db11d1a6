//! A relay's events, on a stream that others may write to as well.
//!
//! The standard output of a relay is also that of whatever the login scripts have left running, which may print at any
//! time, and under srun that of all other relays of the step. So a relay writes packets that neither the kernel nor
//! srun splits, and its parent takes whatever lies between them for text.
//!
//! A packet is one line, since srun merges the output of its tasks by lines. It is a mark, and then the sender's number
//! and the payload, stuffed so that only the last byte is a newline.

use crate::Result;

/// No text has these bytes. A payload may, since it is skipped up to its newline.
const MARK: &[u8] = b"\0\xf5ferrule\xff";

/// srun keeps a line whole if it has less than 1 KiB.
const MAX_PACKET: usize = 1000;
const MAX_PAYLOAD: usize = 960;

/// A pipe keeps a write of so many packets whole.
const PACKETS_PER_WRITE: usize = 4096 / MAX_PACKET;

/// The writes that carry `bytes`.
pub(crate) fn split(sender: u32, bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    bytes.chunks(PACKETS_PER_WRITE * MAX_PAYLOAD).map(move |bytes| {
        let mut write = Vec::new();
        for payload in bytes.chunks(MAX_PAYLOAD) {
            let mut buffer = [0; MAX_PACKET - MARK.len()];
            let stuffed = postcard::to_slice_cobs(&(sender, payload), &mut buffer).expect("a packet has room");
            write.extend(MARK);
            write.extend(swap_zeros_and_newlines(stuffed));
        }
        write
    })
}

/// Byte stuffing leaves a zero only at the end, which this makes a newline. It is its own inverse.
fn swap_zeros_and_newlines(bytes: &[u8]) -> impl Iterator<Item = u8> {
    bytes.iter().map(|byte| byte ^ b'\n')
}

/// What a stream has carried, sorted by who wrote it.
#[derive(Default)]
pub(crate) struct Sorted {
    /// The relays' bytes, each run of them with its sender.
    pub(crate) payloads: Vec<(u32, Vec<u8>)>,
    /// Everyone else's.
    pub(crate) text: Vec<u8>,
}

impl Sorted {
    /// Takes the start of `bytes`, and gives its length. What is left may be the start of a packet.
    pub(crate) fn take(&mut self, bytes: &[u8]) -> Result<usize> {
        let damaged = || "something has damaged its agent's output".to_owned();
        let mut rest = bytes;
        loop {
            let may_be_mark = |&at: &usize| rest[at..].iter().zip(MARK).all(|(byte, mark)| byte == mark);
            let (text, packet) = rest.split_at((0..rest.len()).find(may_be_mark).unwrap_or(rest.len()));
            self.text.extend(text);
            let Some(end) = packet.iter().take(MAX_PACKET).position(|&byte| byte == b'\n') else {
                return (packet.len() < MAX_PACKET).then_some(bytes.len() - packet.len()).ok_or_else(damaged);
            };
            let mut stuffed: Vec<u8> = swap_zeros_and_newlines(&packet[MARK.len()..=end]).collect();
            let (sender, payload): (u32, &[u8]) = postcard::from_bytes_cobs(&mut stuffed).map_err(|_| damaged())?;
            match self.payloads.last_mut() {
                Some((last, run)) if *last == sender => run.extend(payload),
                _ => self.payloads.push((sender, payload.to_vec())),
            }
            rest = &packet[end + 1..];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_between_packets_is_told_from_them_however_the_stream_is_cut() {
        let (payload, text) = ([MARK, b"\n\0\0"].concat().repeat(700), b"late\0\xf5fe");
        let stream: Vec<u8> = split(7, &payload).flat_map(|write| [text, &write[..]].concat()).collect();
        assert!(split(7, &payload).all(|write| write.len() <= libc::PIPE_BUF));
        for cut in [1, 7, MAX_PACKET, stream.len()] {
            let (mut sorted, mut received) = (Sorted::default(), Vec::new());
            for piece in stream.chunks(cut) {
                received.extend(piece);
                received.drain(..sorted.take(&received).unwrap());
            }
            assert_eq!((sorted.payloads, sorted.text, received), (vec![(7, payload.clone())], text.repeat(3), vec![]));
        }
    }

    #[test]
    fn senders_whose_lines_are_merged_stay_apart() {
        let senders = [(0, b'\n'), (u32::MAX, 0xff)];
        let [first, second] = senders.map(|(sender, byte)| split(sender, &[byte; 2 * MAX_PAYLOAD]).next().unwrap());
        let lines = |write| <[u8]>::split_inclusive(write, |&byte| byte == b'\n');
        let merged: Vec<_> = lines(&first).zip(lines(&second)).flat_map(<[_; 2]>::from).collect();
        let mut sorted = Sorted::default();
        sorted.take(&merged.concat()).unwrap();
        let expected = [senders; 2].concat().into_iter().map(|(sender, byte)| (sender, vec![byte; MAX_PAYLOAD]));
        assert_eq!(sorted.payloads, Vec::from_iter(expected));
    }

    #[test]
    fn a_packet_that_is_cut_short_or_never_ends_is_an_error() {
        let packet = split(0, b"payload").next().unwrap();
        for damaged in [[&packet[..packet.len() - 3], b"\n"].concat(), [MARK, &[b'x'; MAX_PACKET]].concat()] {
            assert!(Sorted::default().take(&damaged).is_err());
        }
    }
}
