//! Links each ABI's shared libraries from the one static library.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use ferry_abi::{Abi, ILP64, PRELOAD_PREFIX};
use ferry_api::Api;
use ferry_api::generate::exports::{self, Export};

use super::files::{alias_of, copy, write};
use crate::run;
use crate::toolchain::Toolchain;

/// For each ABI, the names that `-l` finds and that lead to its library.
const LINK_NAMES: [&str; 3] = ["", "mpi_cxx mpi_usempi_ignore_tkr", "mpi mpich mpicxx mpichcxx"];

pub struct Linker<'a> {
    pub api: &'a Api,
    pub abi: Abi,
    pub toolchain: &'a Toolchain,
    /// Has the static library, and takes what is made of it.
    pub built: &'a Path,
}

impl Linker<'_> {
    pub fn install(&self, directory: &Path) -> Result<()> {
        let (exports, soname) = (exports::exports(self.api, self.abi), self.soname());
        let library = self.library(&exports)?;
        copy(&library, &directory.join(soname))?;
        // The loader sees that these are one file, and loads it once.
        let for_linking = LINK_NAMES[self.abi as usize].split_whitespace().map(|name| format!("lib{name}.so"));
        let aliases = self.abi.libraries().skip(1).filter(|&name| name != ILP64).map(String::from).chain(for_linking);
        for alias in aliases {
            alias_of(soname, &directory.join(alias))?;
        }
        self.install_preloads(directory)?;

        let fortran = |f08| exports::fortran_procedures(&exports, f08);
        match self.abi {
            Abi::Standard => Ok(()),
            Abi::OpenMpi => {
                self.install_filter("libmpi_mpifh.so.40", fortran(false), directory)?;
                self.install_filter("libmpi_usempif08.so.40", fortran(true), directory)
            }
            Abi::Mpich => {
                self.install_filter("libmpifort.so.12", fortran(false).chain(fortran(true)), directory)?;
                alias_of("libmpifort.so", &directory.join("libmpichfort.so"))?;
                let flags = ["-O2", "-Wl,-rpath,$ORIGIN", &library.to_string_lossy()];
                copy(&self.small_library(ILP64, ILP64, &exports::ilp64(self.api), &flags)?, &directory.join(ILP64))?;
                alias_of(ILP64, &directory.join(format!("{PRELOAD_PREFIX}{ILP64}")))?;
                alias_of(ILP64, &directory.join("libmpi_ilp64.so"))
            }
        }
    }

    fn soname(&self) -> &'static str {
        self.abi.libraries().next().expect("every ABI has a library")
    }

    /// Links it only if it has changed.
    fn library(&self, exports: &[Export]) -> Result<PathBuf> {
        let file = |extension| self.built.join(self.abi.name()).with_extension(extension);
        let (archive, names, versions, shared) =
            (self.built.join("libferry_bindings.a"), file("ld"), file("map"), file("so"));
        write(&exports::linker_script(exports, self.abi), &names)?;
        write(&exports::version_script(exports), &versions)?;
        let (source, resolvers) = (file("c"), file("o"));
        write(&exports::resolvers(exports), &source)?;
        if !is_newer(&resolvers, &[&source]) {
            run(Command::new(self.toolchain.c_compiler()).args(["-c", "-fPIC", "-o"]).args([&resolvers, &source]))?;
        }
        if is_newer(&shared, &[&archive, &names, &versions, &resolvers]) {
            return Ok(shared);
        }
        let mut cc = self.shared(self.soname(), &shared);
        cc.args([&names, &resolvers, &archive]).args(["-Xlinker", "--version-script", "-Xlinker"]).arg(versions);
        // Only functions may bind locally: an executable can have its own copy of our variables.
        cc.arg("-Wl,--gc-sections,--as-needed,--no-undefined,--strip-debug,-Bsymbolic-functions,-z,now");
        // Threads and exit handlers may outlive a dlclose.
        run(cc.args(["-Wl,-z,nodelete", "-lpthread", "-ldl", "-lrt", "-lm"]))?;
        Ok(shared)
    }

    /// What `mpirun` preloads. Each takes one of the vendor's names, and needs Ferry's library by its path.
    fn install_preloads(&self, directory: &Path) -> Result<()> {
        let by_path = self.small_library(
            &format!("{}-by-path", self.abi.name()),
            &format!("$ORIGIN/{}", self.soname()),
            "",
            &[],
        )?;
        for soname in self.abi.sonames().filter(|&name| name != ILP64) {
            let (name, flags) =
                (format!("{PRELOAD_PREFIX}{soname}"), ["-Wl,--no-as-needed", &by_path.to_string_lossy()]);
            copy(&self.small_library(&name, soname, "", &flags)?, &directory.join(name))?;
        }
        Ok(())
    }

    /// What `-l` finds in place of one of the vendor's Fortran libraries, so that the program records that one's name. It is
    /// a filter: if it is ever loaded, its procedures are those of Ferry's library.
    fn install_filter<'a>(
        &self,
        soname: &str,
        procedures: impl Iterator<Item = &'a str>,
        directory: &Path,
    ) -> Result<()> {
        let aliases = procedures.map(|name| format!("void {name}(void) __attribute__((alias(\"stub\")));\n"));
        let source =
            String::from_iter(["static void stub(void) { __builtin_trap(); }\n".into()].into_iter().chain(aliases));
        let name = soname.rsplit_once('.').map_or(soname, |(name, _)| name);
        let flags = format!("-Wl,-rpath,$ORIGIN,--filter={}", self.soname());
        copy(&self.small_library(name, soname, &source, &[&flags])?, &directory.join(name))
    }

    fn small_library(&self, name: &str, soname: &str, source: &str, flags: &[&str]) -> Result<PathBuf> {
        let (shared, file) = (self.built.join("small").join(name), self.built.join(format!("small/{name}.c")));
        write(&format!("/* {} */\n{source}", flags.join(" ")), &file)?;
        if !is_newer(&shared, &[&file]) {
            run(self.shared(soname, &shared).args(["-fPIC", "-nostdlib", "-s"]).arg(file).args(flags))?;
        }
        Ok(shared)
    }

    fn shared(&self, soname: &str, output: &Path) -> Command {
        let mut cc = Command::new(self.toolchain.c_compiler());
        cc.arg(format!("-Wl,-soname,{soname}")).args(["-shared", "-o"]).arg(output);
        cc
    }
}

fn is_newer(output: &Path, inputs: &[&Path]) -> bool {
    let modified = |path: &Path| path.metadata().and_then(|metadata| metadata.modified()).ok();
    inputs.iter().all(|input| modified(input) < modified(output))
}
