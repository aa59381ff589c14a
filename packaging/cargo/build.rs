//! Installs Ferry in a scratch prefix, and packs that for the `ferry` command to carry.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let mut install = Command::new(env!("CARGO"));
    install.args(["xtask", "install", "--prefix"]).arg(out.join("prefix"));
    install.args((env::var("PROFILE").as_deref() == Ok("debug")).then_some("--quick"));
    // The cargo that runs this script holds the lock on its own directories.
    install.envs(["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"].map(|name| (name, out.join("target"))));
    run(install.current_dir("../.."));
    run(Command::new("tar").args(["-czf", "prefix.tar.gz", "-C", "prefix", "."]).current_dir(&out));

    let archive = fs::read(out.join("prefix.tar.gz")).expect("tar wrote the archive");
    let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(archive);
    println!("cargo::rustc-env=FERRY_BUILD={}-{digest:016x}", env!("CARGO_PKG_VERSION"));
    println!("cargo::rerun-if-changed=../../crates");
}

fn run(command: &mut Command) {
    let status = command.status().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(status.success(), "{command:?} failed: {status}");
}
