//! Sets how the shared library is linked.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        // Without a name of its own, a program that links it by its path would record that path.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libcutensor_tapp.so");
        // The pool's threads outlive `dlclose`, so their code must too.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
}
