//! The request to start a job: one block for each program.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use percent_encoding::percent_decode_str;

use super::{Message, PARENT_PORT_KEY, escape};
use crate::{Command, Error, Result};

/// A request being put together from its blocks.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Spawn {
    /// The programs so far.
    pub commands: Vec<Command>,
    /// Keys and values that the new job finds already put.
    pub pairs: Vec<(String, String)>,
}

impl Spawn {
    /// Adds a block, and gives the request once it is whole.
    ///
    /// # Errors
    /// If a field is missing.
    pub fn add(&mut self, block: &Message) -> std::result::Result<Option<Self>, String> {
        let fields: HashMap<_, _> = block.fields().collect();
        let field = |key: &str| fields.get(key).copied().ok_or_else(|| format!("a spawn request has no {key}"));
        let number = |key: &str| field(key)?.parse::<u32>().map_err(|_| format!("a spawn request has a bad {key}"));
        let bytes = |key: &str| match fields.contains_key("escaped") {
            true => field(key).map(|value| percent_decode_str(value).collect::<Vec<u8>>()),
            false => field(key).map(Vec::from),
        };
        let text = |key: &str| bytes(key).map(|value| String::from_utf8_lossy(&value).into_owned());
        let pairs = |kind: &str| {
            let pair = |i| Ok((text(&format!("{kind}_key_{i}"))?, text(&format!("{kind}_val_{i}"))?));
            (0..number(&format!("{kind}_num")).unwrap_or(0)).map(pair).collect::<std::result::Result<_, String>>()
        };
        let arguments = (1..=number("argcnt")?).map(|i| bytes(&format!("arg{i}")).map(OsString::from_vec));
        self.commands.push(Command {
            program: OsString::from_vec(bytes("execname")?),
            arguments: arguments.collect::<std::result::Result<_, _>>()?,
            ranks: number("nprocs")?,
            info: pairs("info")?,
        });
        self.pairs = pairs("preput")?;
        Ok((number("spawnssofar")? >= number("totspawns")?).then(|| std::mem::take(self)))
    }

    /// The blocks that ask for `commands`. Only Ferrule's `mpiexec` understands them `escaped`.
    pub(super) fn blocks(commands: &[Command], port: &str, escaped: bool) -> Result<Vec<Message>> {
        let value = |bytes: &[u8]| match std::str::from_utf8(bytes) {
            _ if escaped => Ok(escape(bytes)),
            Ok(text) if !text.contains('\n') => Ok(text.to_owned()),
            _ => Err(Error::Refused(format!(
                "this launcher cannot pass on \"{}\", which is not one line of text",
                bytes.escape_ascii()
            ))),
        };
        let block = |(index, command): (usize, &Command)| {
            let mut block = Message::block("spawn")
                .with("nprocs", command.ranks)
                .with("execname", value(command.program.as_bytes())?)
                .with("totspawns", commands.len())
                .with("spawnssofar", index + 1);
            for (i, argument) in command.arguments.iter().enumerate() {
                block = block.with(format_args!("arg{}", i + 1), value(argument.as_bytes())?);
            }
            block = block
                .with("argcnt", command.arguments.len())
                .with("preput_num", 1)
                .with("preput_key_0", PARENT_PORT_KEY)
                .with("preput_val_0", value(escape(port).as_bytes())?)
                .with("info_num", command.info.len());
            for (i, (key, text)) in command.info.iter().enumerate() {
                block = block.with(format_args!("info_key_{i}"), value(key.as_bytes())?);
                block = block.with(format_args!("info_val_{i}"), value(text.as_bytes())?);
            }
            Ok(if escaped { block.with("escaped", 1) } else { block })
        };
        commands.iter().enumerate().map(block).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(argument: &[u8]) -> Command {
        let arguments = vec![OsString::from_vec(argument.to_vec()), OsString::new()];
        Command { program: "a b".into(), arguments, ranks: 3, info: vec![("wdir".into(), "/x y".into())] }
    }

    #[test]
    fn arguments_arrive_byte_for_byte() {
        let commands = vec![command(b"\nendcmd\n\xff%41"), command(b"=")];
        let mut spawn = Spawn::default();
        let mut add = |block: &Message| spawn.add(&Message::parse(&block.to_bytes()).unwrap().unwrap().0).unwrap();
        let blocks = Spawn::blocks(&commands, "a port", true).unwrap();
        assert_eq!(add(&blocks[0]), None);
        assert_eq!(add(&blocks[1]), Some(Spawn { commands, pairs: vec![(PARENT_PORT_KEY.into(), escape("a port"))] }));
    }

    #[test]
    fn other_launchers_are_not_sent_what_they_would_misread() {
        assert!(matches!(Spawn::blocks(&[command(b"a\nb")], "port", false), Err(Error::Refused(_))));
    }
}
