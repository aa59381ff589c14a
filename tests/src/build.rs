//! Compiling a test program against each MPI's own header and library.

use std::collections::BTreeMap;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use crate::{Abi, Run, repository, tool};

/// An ABI's `mpicc` or `mpifort`: ours, or Debian's unless `FERRY_TEST_OWN_WRAPPERS` is set.
pub fn wrapper(abi: Abi, name: &str) -> Run {
    let is_ours = abi == Abi::Standard || std::env::var_os("FERRY_TEST_OWN_WRAPPERS").is_some();
    if is_ours { our_wrapper(abi, name) } else { Run::new(format!("{name}.{}", abi.name())) }
}

/// Ferry's, for any ABI.
pub fn our_wrapper(abi: Abi, name: &str) -> Run {
    tool(name).env("FERRY_ABI", abi.name()).env("XDG_CACHE_HOME", repository().join("target/cache"))
}

/// Compiles `programs/NAME.c`, once in a run of the tests. The program refuses to start on any MPI but Ferry.
pub fn build(name: &str, abi: Abi) -> PathBuf {
    build_with(name, abi, &[])
}

/// The same, with more arguments for the compiler.
pub fn build_with(name: &str, abi: Abi, flags: &[&str]) -> PathBuf {
    let guard = compile("is_ferry", abi, &["-c", "-fPIC"]);
    compile(name, abi, &[&[guard.to_str().unwrap()], flags, &["-lm", "-pthread"]].concat())
}

fn compile(name: &str, abi: Abi, flags: &[&str]) -> PathBuf {
    static BUILT: Mutex<BTreeMap<PathBuf, Arc<OnceLock<()>>>> = Mutex::new(BTreeMap::new());
    let variant = BuildHasherDefault::<DefaultHasher>::new().hash_one(flags) as u32;
    let output = repository().join(format!("target/test-programs/{abi:?}-{variant:08x}/{name}"));
    let once = BUILT.lock().unwrap().entry(output.clone()).or_default().clone();
    once.get_or_init(|| {
        fs::create_dir_all(output.parent().unwrap()).unwrap();
        let programs = repository().join("tests/programs");
        let compiler = wrapper(abi, "mpicc").words("-g -Werror=implicit-function-declaration -I").arg(&programs);
        compiler.arg(programs.join(format!("{name}.c"))).args(flags).arg("-o").arg(&output).run().succeeds();
    });
    output
}
