//! Keeps the shared library mapped once loaded.

fn main() {
    // Its state and its exit handler must survive a loader that opens it, probes and closes it.
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
