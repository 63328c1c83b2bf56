//! Gives the library a SONAME, so that a program that was linked against it by path does not record that path.

fn main() {
    // No version follows the name. The C API only ever grows, and programs built against the first release, which had
    // no SONAME, already ask for this one.
    if std::env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libtilerun_capi.so");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
