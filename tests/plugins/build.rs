//! A type's layout records the package that declares it, so a table that stands for another version of the ABI's must
//! be declared under the ABI's name.

fn main() {
    println!("cargo::rustc-env=CARGO_PKG_NAME=tilerun-abi");
    println!("cargo::rustc-env=CARGO_PKG_VERSION=1.0.0");
    println!("cargo::rerun-if-changed=build.rs");
}
