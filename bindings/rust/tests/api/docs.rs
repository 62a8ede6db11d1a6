//! The reference is complete.

/// A method that communicates names its caller in reports, so it is known by `#[track_caller]`.
#[test]
fn every_method_that_communicates_has_an_example() {
    let mut methods = 0;
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        let text = std::fs::read_to_string(entry.unwrap().path()).unwrap();
        for (place, mark) in text.match_indices("#[track_caller]\n    pub ") {
            let (before, name) = (&text[..place], text[place + mark.len()..].lines().next().unwrap());
            let mut docs = before.trim_end().lines().rev().take_while(|line| line.trim().starts_with(['/', '#']));
            assert!(name.starts_with('(') || docs.any(|line| line.contains("```")), "{name} has no example");
            methods += 1;
        }
    }
    assert!(methods > 100);
}
