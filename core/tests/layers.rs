//! The shape of the crate: imports run one way, and the transports are named in few places.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");

/// The path below `src` and the text of each file in a directory, however deep.
fn files_in(directory: &Path) -> Vec<(PathBuf, String)> {
    let read = |path: PathBuf| match path.is_dir() {
        true => files_in(&path),
        false => vec![(path.strip_prefix(SOURCE).unwrap().into(), fs::read_to_string(&path).unwrap())],
    };
    fs::read_dir(directory).unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
}

/// The first group of each match.
fn found<'a>(pattern: &str, text: &'a str) -> Vec<&'a str> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found.get(1).unwrap().as_str()).collect()
}

#[test]
fn no_module_imports_from_a_layer_above_it() {
    let root = fs::read_to_string(Path::new(SOURCE).join("lib.rs")).unwrap();
    let modules = found(r"(?m)^(?:pub )?mod (\w+);", &root);
    // A name is a module's, or one that the root exports for a module. The two macros come from the lowest.
    let layer_of = |name: &str| {
        let exporter = || found(&format!(r"pub use (\w+)::[^;]*\b{name}\b"), &root).pop();
        let position = |name| modules.iter().position(|&module| module == name);
        position(name).or_else(|| position(exporter()?)).unwrap_or(0)
    };
    let (comments, mut imports) = (Regex::new("//.*").unwrap(), 0);
    for (path, text) in files_in(SOURCE.as_ref()).iter().filter(|(path, _)| path != Path::new("lib.rs")) {
        let (own, code) = (Path::new(path.iter().next().unwrap()).file_stem().unwrap(), comments.replace_all(text, ""));
        for name in
            found(r"\bcrate::(\w+|\{[^;]*\};)", &code).into_iter().flat_map(|it| found(r"(?:^|[{,]\s*)(\w+)", it))
        {
            assert!(layer_of(name) <= layer_of(own.to_str().unwrap()), "{} imports {name}", path.display());
            imports += 1;
        }
    }
    assert!(imports > 500 && layer_of("Comm") > layer_of("Runtime"));
}

#[test]
fn only_the_opening_and_the_settings_name_a_transport() {
    let names = Regex::new(r"(?i)(\b|_)(shm|tcp|verbs|libfabric)(\b|_)").unwrap();
    // The kernel has a `SHM` of its own.
    let has_name = |(_, text): &(_, String)| names.is_match(&text.replace("libc::SHM_", ""));
    let mut naming: Vec<_> = files_in(SOURCE.as_ref()).into_iter().filter(has_name).collect();
    naming.sort();
    let paths: Vec<_> = naming.iter().map(|(path, _)| path.to_str().unwrap()).collect();
    assert_eq!(paths, ["runtime/open.rs", "settings/table.rs", "settings/types.rs"]);
}
