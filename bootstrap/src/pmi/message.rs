//! The syntax of PMI-1: `cmd=NAME key=value ...` on a line, or `mcmd=NAME` and a pair on each line up to `endcmd`.

use std::fmt::{Display, Write};
use std::str::FromStr;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

/// The longest message that either end accepts, in bytes.
pub const MAX_MESSAGE: usize = 16 << 20;

const END_OF_BLOCK: &str = "endcmd\n";

/// A request or a reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    text: String,
}

impl Message {
    /// A message of one line.
    pub fn new(command: &str) -> Self {
        Self { text: format!("cmd={command}") }
    }

    /// A message with a line for each field, whose values may hold spaces.
    pub(crate) fn block(command: &str) -> Self {
        Self { text: format!("mcmd={command}") }
    }

    /// Adds a field. Text that comes from a user goes through [`escape`] first.
    #[must_use]
    pub fn with(mut self, key: impl Display, value: impl Display) -> Self {
        let separator = self.separator();
        write!(self.text, "{separator}{key}={value}").expect("a string has room");
        self
    }

    /// Takes the first message off `bytes` and gives its length, or `None` if it is not all there yet.
    ///
    /// # Errors
    /// If the bytes are not PMI-1.
    pub fn parse(bytes: &[u8]) -> Result<Option<(Self, usize)>, String> {
        let ending = if bytes.starts_with(b"mcmd=") { b"\nendcmd\n".as_slice() } else { b"\n" };
        let Some(length) = bytes.windows(ending.len()).position(|window| window == ending) else {
            return match bytes.len() {
                ..MAX_MESSAGE => Ok(None),
                _ => Err(format!("a message is longer than {} MiB", MAX_MESSAGE >> 20)),
            };
        };
        let text = String::from_utf8_lossy(&bytes[..length]).into_owned();
        if !text.starts_with("cmd=") && !text.starts_with("mcmd=") {
            return Err(format!("{:?} is not a PMI-1 message", text.chars().take(60).collect::<String>()));
        }
        Ok(Some((Self { text }, length + ending.len())))
    }

    /// The message as it is sent.
    pub fn to_bytes(&self) -> Vec<u8> {
        [self.text.as_str(), "\n", if self.separator() == '\n' { END_OF_BLOCK } else { "" }].concat().into_bytes()
    }

    /// What is asked or answered.
    pub fn command(&self) -> &str {
        self.fields().next().map_or("", |(_, command)| command)
    }

    /// Every key and value in order, the command's first.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.text.split(self.separator()).filter_map(|field| field.split_once('='))
    }

    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.fields().find_map(|(name, value)| (name == key).then_some(value))
    }

    /// The value of `key`, if it is a number.
    pub fn number<T: FromStr>(&self, key: &str) -> Option<T> {
        self.get(key)?.parse().ok()
    }

    fn separator(&self) -> char {
        if self.text.starts_with('m') { '\n' } else { ' ' }
    }
}

/// Makes any bytes fit to be a value.
pub fn escape(bytes: impl AsRef<[u8]>) -> String {
    const RESERVED: &AsciiSet = &CONTROLS.add(b' ').add(b'=').add(b'%').add(b';');
    percent_encode(bytes.as_ref(), RESERVED).to_string()
}

/// Undoes [`escape`] for text.
pub fn unescape(value: &str) -> String {
    percent_decode_str(value).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_taken_only_when_whole() {
        let bytes = b"cmd=get_result  rc=0 value=a=b\ncmd=next";
        let (message, length) = Message::parse(bytes).unwrap().unwrap();
        assert_eq!(
            (message.command(), message.number("rc"), message.get("value")),
            ("get_result", Some(0), Some("a=b"))
        );
        assert_eq!(Message::parse(&bytes[length..]), Ok(None));
    }

    #[test]
    fn a_block_keeps_spaces() {
        let sent = Message::block("spawn").with("arg1", "two words");
        assert_eq!(sent.to_bytes(), b"mcmd=spawn\narg1=two words\nendcmd\n");
        assert_eq!(Message::parse(&sent.to_bytes()).unwrap().unwrap().0.get("arg1"), Some("two words"));
    }

    #[test]
    fn other_protocols_and_endless_lines_are_refused() {
        assert!(Message::parse(b"GET / HTTP/1.1\n").unwrap_err().contains("GET /"));
        assert!(Message::parse(&vec![b'c'; MAX_MESSAGE]).unwrap_err().contains("16 MiB"));
    }

    #[test]
    fn escaped_text_survives() {
        let text = "a b=c%20\n\u{e9}";
        let bytes = Message::new("put").with("value", escape(text)).with("next", 1).to_bytes();
        assert_eq!(unescape(Message::parse(&bytes).unwrap().unwrap().0.get("value").unwrap()), text);
    }
}
