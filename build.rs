//! The built-in files are compiled in, so a change to one must rebuild the crate.

fn main() {
    println!("cargo::rerun-if-changed=pipelines");
    println!("cargo::rerun-if-changed=prompts");
    println!("cargo::rerun-if-changed=web");
}
