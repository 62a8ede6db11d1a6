//! An agent's events, on a stream that others may write to as well.
//!
//! The standard output of a remote agent is also that of whatever the login scripts have left running, which may print
//! at any time. So the agent writes packets that are too short for the kernel to split, and the head takes whatever
//! lies between them for text. A packet is a mark, the length of its payload, the payload, and a newline, without which
//! srun would hold it back.

/// No text has these bytes. A payload may, since it is skipped by its length.
const MARK: &[u8] = b"\0\xf5ferrule\xff";
const HEADER: usize = MARK.len() + size_of::<u16>();

/// The longest write that a pipe keeps whole.
pub(crate) const MAX_PACKET: usize = 4096;
const MAX_PAYLOAD: usize = MAX_PACKET - HEADER - 1;

/// The packets that carry `bytes`.
pub(crate) fn split(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    bytes.chunks(MAX_PAYLOAD).map(|payload| [MARK, &(payload.len() as u16).to_le_bytes(), payload, b"\n"].concat())
}

/// What a stream has carried, sorted by who wrote it.
#[derive(Default)]
pub(crate) struct Sorted {
    /// The agent's bytes.
    pub(crate) payload: Vec<u8>,
    /// Everyone else's.
    pub(crate) text: Vec<u8>,
}

impl Sorted {
    /// Takes the start of `bytes`, and gives its length. What is left may be the start of a packet.
    pub(crate) fn take(&mut self, bytes: &[u8]) -> usize {
        let mut rest = bytes;
        loop {
            let may_be_mark = |&at: &usize| rest[at..].iter().zip(MARK).all(|(byte, mark)| byte == mark);
            let (text, packet) = rest.split_at((0..rest.len()).find(may_be_mark).unwrap_or(rest.len()));
            self.text.extend(text);
            let length = packet.get(MARK.len()..HEADER).map(|it| usize::from(u16::from_le_bytes([it[0], it[1]])));
            let Some([payload @ .., _newline]) = length.and_then(|length| packet.get(HEADER..=HEADER + length)) else {
                return bytes.len() - packet.len();
            };
            self.payload.extend(payload);
            rest = &packet[HEADER + payload.len() + 1..];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_between_packets_is_told_from_them_however_the_stream_is_cut() {
        let (payload, text) = ([MARK, b"\n\0\0"].concat().repeat(700), b"late\0\xf5fe");
        let stream: Vec<u8> = split(&payload).flat_map(|packet| [text, &packet[..]].concat()).collect();
        assert!(split(&payload).all(|packet| packet.len() <= MAX_PACKET));
        for cut in [1, 7, MAX_PACKET, stream.len()] {
            let (mut sorted, mut received) = (Sorted::default(), Vec::new());
            for piece in stream.chunks(cut) {
                received.extend(piece);
                received.drain(..sorted.take(&received));
            }
            assert_eq!((sorted.payload, sorted.text, received), (payload.clone(), text.repeat(3), vec![]));
        }
    }
}
