//! Generates the bindings from the installed header.

use std::path::Path;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    bindgen::builder()
        .header_contents("libibverbs.h", "#include <infiniband/verbs.h>\n")
        .allowlist_type("ibv_.*")
        .ignore_functions()
        .bitfield_enum("ibv_(access_flags|qp_attr_mask|send_flags)")
        .constified_enum_module("ibv_(port_state|qp_state|qp_type|transport_type|wc_status|wr_opcode)")
        .prepend_enum_name(false)
        .layout_tests(false)
        .wrap_unsafe_ops(true)
        .generate_comments(false)
        .formatter(bindgen::Formatter::None)
        .generate()
        .map_err(|error| format!("{error}; install libibverbs' headers (libibverbs-dev)"))?
        .write_to_file(Path::new(&std::env::var("OUT_DIR")?).join("bindings.rs"))?;
    Ok(())
}
