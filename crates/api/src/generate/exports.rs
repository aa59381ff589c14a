//! The names that each library exports, and the scripts that make the linker export them.

use std::collections::BTreeSet;

use super::entries::EntryPoint;
use super::{each, values};
use crate::{Abi, Api, FormSpec, ProcedureSpec};

/// A public name, and the symbol in the static library that it stands for.
pub struct Export {
    pub name: String,
    pub symbol: String,
}

/// Ends the symbol of the indirect function that resolves to a Fortran entry.
const INDIRECT: &str = "_indirect";

pub fn exports(api: &Api, abi: Abi) -> Vec<Export> {
    let mut exports = Vec::new();
    let mut export = |name: &str, symbol: &str| exports.push(Export { name: name.into(), symbol: symbol.into() });
    for procedure in &api.procedures {
        for (name, entry) in c_names(procedure, abi) {
            let symbol = entry.symbol(procedure);
            export(&name, &symbol);
            export(&format!("P{name}"), &symbol);
        }
        for (name, entry) in fortran_names(procedure, abi) {
            export(&name, &(entry.symbol(procedure) + INDIRECT));
        }
    }
    if abi == Abi::OpenMpi {
        values::open_mpi_objects(api).into_iter().for_each(|(object, _)| export(object, object));
    }
    for (name, _) in values::module_constants(api, abi) {
        export(&name, &name);
    }
    for line in crate::lines(include_str!("../../table/symbols.txt")) {
        let mut words = line.split_whitespace();
        let (abis, symbol) = words.next().zip(words.next()).expect("a row has ABIs and a symbol");
        if abis == "all" || abis.split(',').any(|name| name == abi.name()) {
            let names: Vec<_> = words.collect();
            if names.is_empty() {
                expand(symbol).iter().for_each(|symbol| export(symbol, symbol));
            }
            names.into_iter().flat_map(expand).for_each(|name| export(&name, symbol));
        }
    }
    exports
}

/// Gives the static library's symbols their public names, and tells the code which ABI it serves.
pub fn linker_script(exports: &[Export], abi: Abi) -> String {
    let line = |Export { name, symbol }: &Export| {
        let alias = if name == symbol { String::new() } else { format!(" {name} = {symbol};") };
        format!("EXTERN({symbol}){alias}\n")
    };
    let selected = format!("EXTERN(ferry_abi_{0}) HIDDEN(ferry_abi = ferry_abi_{0});\n", abi.name());
    selected + &each(exports, line)
}

/// The indirect functions, in C since Rust has none. `bindings/src/fortran/copies.rs` says what they are for.
pub fn resolvers(exports: &[Export]) -> String {
    let entries: BTreeSet<_> = exports.iter().filter_map(|export| export.symbol.strip_suffix(INDIRECT)).collect();
    include_str!("../../templates/resolvers.c").to_owned()
        + &each(entries, |entry| format!("INDIRECT({entry}{INDIRECT}, {entry})\n"))
}

/// Hides everything else.
pub fn version_script(exports: &[Export]) -> String {
    format!("{{\nglobal:\n{}local: *;\n}};\n", each(exports, |export| format!("{};\n", export.name)))
}

fn c_names(procedure: &ProcedureSpec, abi: Abi) -> Vec<(String, EntryPoint)> {
    let name = procedure.c_name();
    if procedure.is("fortran") {
        return Vec::new();
    }
    let plain = EntryPoint::c(procedure, abi != Abi::Standard && procedure.is("always_large"), abi);
    let mut names = vec![(name.clone(), plain)];
    if procedure.has_large_form() {
        names.push((format!("{name}_c"), EntryPoint::c(procedure, true, abi)));
    }
    // Open MPI 4.1 had the persistent collectives as an extension.
    if abi == Abi::OpenMpi && procedure.form == FormSpec::Persistent {
        names.push((name.replace("MPI_", "MPIX_"), plain));
    }
    names
}

fn fortran_names(procedure: &ProcedureSpec, abi: Abi) -> Vec<(String, EntryPoint)> {
    let mut stems = vec![procedure.c_name().to_lowercase()];
    if procedure.params.iter().any(|param| param.kind.name == "memory") {
        stems.push(format!("{}_cptr", stems[0]));
    }
    if abi == Abi::OpenMpi && procedure.form == FormSpec::Persistent {
        stems.push(stems[0].replace("mpi_", "mpix_"));
    }
    let mut names = Vec::new();
    for stem in stems.iter().filter(|_| procedure.in_fortran()) {
        let spellings = [stem.clone(), format!("p{stem}")].into_iter().flat_map(|name| manglings(&name));
        names.extend(spellings.map(|name| (name, EntryPoint::legacy(procedure))));
        for &large in procedure.sizes().iter().filter(|_| procedure.in_f08()) {
            for (suffix, entry) in f08_suffixes(procedure, abi, large) {
                let name = format!("{stem}{suffix}");
                let profiling = if abi == Abi::Mpich { name.replacen("mpi", "pmpir", 1) } else { format!("p{name}") };
                for name in [name, profiling] {
                    // The vendors have one mangling for these, so no program of theirs asks for another.
                    let spellings = if abi == Abi::Standard { manglings(&name).into() } else { vec![name + "_"] };
                    names.extend(spellings.into_iter().map(|name| (name, entry)));
                }
            }
        }
    }
    names
}

/// Open MPI's `mpi_f08` passes addresses, MPICH's passes descriptors, and ours does either, as the compiler allows.
fn f08_suffixes(procedure: &ProcedureSpec, abi: Abi, named_large: bool) -> Vec<(String, EntryPoint)> {
    let large = named_large || procedure.is("always_large");
    let (addresses, descriptors) = (("f08", EntryPoint::Fortran { large }), ("f08ts", EntryPoint::Sections { large }));
    let styles = match abi {
        Abi::Standard if procedure.takes_choice_buffer() => vec![addresses, descriptors],
        Abi::Mpich if procedure.takes_choice_buffer() => vec![descriptors],
        _ => vec![addresses],
    };
    let spell = |(style, entry)| match (named_large, abi) {
        (false, _) => vec![(format!("_{style}"), entry)],
        // MPICH 4 and 5 differ.
        (true, Abi::Mpich) => vec![(format!("_{style}_large"), entry), (format!("_c_{style}"), entry)],
        (true, _) => vec![(format!("_c_{style}"), entry)],
    };
    styles.into_iter().flat_map(spell).collect()
}

fn manglings(name: &str) -> [String; 4] {
    [name.into(), format!("{name}_"), format!("{name}__"), name.to_uppercase()]
}

/// The names that a pattern in `symbols.txt` stands for.
fn expand(pattern: &str) -> Vec<String> {
    let braces = pattern.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?)));
    match (braces, pattern.strip_suffix('*')) {
        (Some((before, (choices, after))), _) => {
            let choices =
                choices.replace("HANDLE", "comm,datatype,errhandler,file,group,info,message,op,request,session,win");
            let choices = choices.replace("RANK", &format!("scalar{}", each(1..=15, |rank| format!(",r{rank}"))));
            choices.split(',').flat_map(|choice| expand(&format!("{before}{choice}{after}"))).collect()
        }
        (None, Some(name)) => manglings(name).into(),
        (None, None) => vec![pattern.into()],
    }
}
