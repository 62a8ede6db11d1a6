//! Generates the bindings from the installed headers.

use std::path::Path;

const HEADERS: [&str; 7] = ["fabric", "fi_cm", "fi_domain", "fi_endpoint", "fi_eq", "fi_errno", "fi_rma"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let includes: String = HEADERS.iter().map(|header| format!("#include <rdma/{header}.h>\n")).collect();
    bindgen::builder()
        .header_contents("libfabric.h", &includes)
        .allowlist_file(".*/rdma/f[^/]*")
        .ignore_functions()
        .prepend_enum_name(false)
        .derive_default(true)
        .layout_tests(false)
        .wrap_unsafe_ops(true)
        .generate_comments(false)
        .formatter(bindgen::Formatter::None)
        .generate()
        .map_err(|error| format!("{error}; install libfabric's headers (libfabric-dev)"))?
        .write_to_file(Path::new(&std::env::var("OUT_DIR")?).join("bindings.rs"))?;
    Ok(())
}
