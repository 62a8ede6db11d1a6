//! The table's notation.

use std::collections::HashMap;

use crate::{Constant, Direction, Form, Kind, Parameter, Procedure, Value};

type Word = &'static str;

/// The words of each entry, which is a line and the indented lines under it.
pub(crate) fn entries(text: Word) -> Vec<Vec<Word>> {
    let mut entries: Vec<Vec<Word>> = Vec::new();
    for line in text.lines().filter(|line| !line.starts_with('#') && !line.trim().is_empty()) {
        match entries.last_mut() {
            Some(entry) if line.starts_with(' ') => entry.extend(line.split_whitespace()),
            _ => entries.push(line.split_whitespace().collect()),
        }
    }
    entries
}

/// The callback types and the procedures. A callback type comes before its first use.
pub(crate) fn procedures(text: Word, defaults: Word) -> (Vec<Procedure>, Vec<Procedure>) {
    let defaults = entries(defaults);
    let defaults = defaults.iter().flat_map(|entry| entry[1..].iter().map(|&name| (name, entry[0]))).collect();
    let mut parser = Parser { defaults, callbacks: Vec::new() };
    let mut procedures = Vec::new();
    for entry in entries(text) {
        let procedure = parser.procedure(&entry);
        if procedure.is("callback") {
            parser.callbacks.push(procedure);
        } else if procedure.is("collective") {
            procedures.extend(parser.forms(&procedure));
        } else {
            procedures.push(procedure);
        }
    }
    (parser.callbacks, procedures)
}

struct Parser {
    defaults: HashMap<Word, Word>,
    callbacks: Vec<Procedure>,
}

impl Parser {
    fn procedure(&self, entry: &[Word]) -> Procedure {
        let name = entry[0];
        let mut parts = entry[1..].split(|&word| word == ";");
        let (words, flags) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let setting = |key| flags.iter().find_map(|flag| flag.strip_prefix(key));
        let mut grouped = false;
        let mut parameters = Vec::new();
        for word in words.iter().filter(|&&word| word != "...") {
            parameters.push(Parameter { joined: grouped, ..self.parameter(word.trim_matches(['(', ')'])) });
            grouped = (grouped || word.starts_with('(')) && !word.ends_with(')');
        }
        assert!(!grouped, "{name}: a group is not closed");
        Procedure {
            name: name.strip_prefix("X_").map_or_else(|| format!("MPI_{name}"), |name| format!("MPIX_{name}")),
            parameters,
            returns: setting("returns=").map(|kind| self.kind(kind)),
            form: None,
            variadic: words.contains(&"..."),
            implementation: setting("as=").unwrap_or(name).to_lowercase(),
            flags: flags.to_vec(),
        }
    }

    fn parameter(&self, word: Word) -> Parameter {
        let (marks, rest) = word.split_at(word.find(char::is_alphabetic).unwrap_or_default());
        let (rest, kind) = rest.split_once(':').map_or((rest, None), |(rest, kind)| (rest, Some(kind)));
        let (name, length) = rest.split_once('[').map_or((rest, None), |(name, rest)| (name, rest.strip_suffix(']')));
        let direction = match marks.trim_start_matches('+') {
            "" => Direction::In,
            "&" => Direction::Borrowed,
            ">" => Direction::Out,
            "<>" => Direction::InOut,
            _ => panic!("{word}: unknown direction"),
        };
        let kind = self.kind(kind.or(self.defaults.get(name).copied()).unwrap_or("int"));
        Parameter { name, kind, direction, length, large_only: marks.starts_with('+'), joined: false }
    }

    fn kind(&self, name: Word) -> Kind {
        let callback = self.callbacks.iter().find(|callback| callback.name["MPI_".len()..] == *name);
        let callback = callback.map(|callback| Kind::Callback(name, callback.grows()));
        Kind::named(name).or(callback).unwrap_or_else(|| panic!("{name}: unknown kind"))
    }

    fn forms(&self, collective: &Procedure) -> [Procedure; 3] {
        let form = |form, name, more: &[Word]| {
            let mut parameters = collective.parameters.clone();
            parameters.extend(more.iter().map(|word| self.parameter(word)));
            Procedure { name, parameters, form: Some(form), ..collective.clone() }
        };
        [
            form(Form::Blocking, collective.name.clone(), &[]),
            form(Form::Nonblocking, format!("MPI_I{}", collective.name["MPI_".len()..].to_lowercase()), &[">request"]),
            form(Form::Persistent, format!("{}_init", collective.name), &["info", ">request"]),
        ]
    }
}

pub(crate) fn constants(text: Word) -> Vec<Constant> {
    let value = |word: Word| {
        let hexadecimal = word.strip_prefix("0x").and_then(|digits| u32::from_str_radix(digits, 16).ok());
        match (word, hexadecimal.map(u32::cast_signed).or(word.parse().ok())) {
            (_, Some(number)) => Value::Number(number),
            ("-", _) => Value::Absent,
            ("extern", _) => Value::Variable,
            _ => word.split_once('=').map_or(Value::Function(word), |(symbol, fortran)| Value::Object {
                symbol,
                fortran: fortran.parse().unwrap_or_else(|_| panic!("{word}: expected a number after the =")),
            }),
        }
    };
    let mut kind = "";
    let mut constants = Vec::new();
    for entry in entries(text) {
        match entry[..] {
            [heading] if heading.starts_with(':') => kind = &heading[1..],
            [name, a, b, c] => constants.push(Constant { name, kind, values: [a, b, c].map(value) }),
            _ => panic!("{entry:?}: expected a name and three values"),
        }
    }
    constants
}
