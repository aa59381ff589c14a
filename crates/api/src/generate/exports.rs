//! The names that each library exports, and the scripts that make the linker export them.

use std::collections::BTreeSet;

use super::entries::{Counts, EntryPoint};
use super::{each, list, values};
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
        let integer8 = procedure.has_ierror().then(|| fortran_names(procedure, Abi::Standard, true));
        for (name, entry) in fortran_names(procedure, abi, false).into_iter().chain(integer8.into_iter().flatten()) {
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

/// The procedures that a vendor has in a Fortran library, and not in its C one: those of `mpi_f08`, or all others.
pub fn fortran_procedures(exports: &[Export], f08: bool) -> impl Iterator<Item = &str> {
    let is_procedure = |export: &&Export| export.symbol.ends_with(INDIRECT) || export.symbol.ends_with("_f");
    exports.iter().filter(is_procedure).map(|export| &*export.name).filter(move |name| name.contains("_f08") == f08)
}

/// Intel's `libmpi_ilp64`, in C: it has the usual names, and passes each call to the procedure for integers of 8 bytes.
pub fn ilp64(api: &Api) -> String {
    each(api.procedures.iter().filter(|procedure| procedure.in_fortran() && procedure.has_ierror()), |procedure| {
        let arguments = || procedure.fortran_arguments(false);
        let count = arguments().count() + 1 + arguments().filter(|param| param.kind.is_text()).count();
        let (params, passed) = (list(0..count, |at| format!("void *a{at}")), list(0..count, |at| format!("a{at}")));
        let target = procedure.fortran_stem(true).to_lowercase() + "_";
        let define = |name| format!("void {name}({params}) {{ {target}({passed}); }}\n");
        format!("void {target}({params});\n") + &each(manglings(&procedure.c_name().to_lowercase()), define)
    })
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

fn fortran_names(procedure: &ProcedureSpec, abi: Abi, integer8: bool) -> Vec<(String, EntryPoint)> {
    let mut stems = vec![procedure.fortran_stem(integer8).to_lowercase()];
    if procedure.params.iter().any(|param| param.kind.name == "memory") {
        stems.push(format!("{}_cptr", stems[0]));
    }
    if abi == Abi::OpenMpi && procedure.form == FormSpec::Persistent {
        stems.push(stems[0].replace("mpi_", "mpix_"));
    }
    let mut names = Vec::new();
    for stem in stems.iter().filter(|_| procedure.in_fortran()) {
        let spellings = [stem.clone(), format!("p{stem}")].into_iter().flat_map(|name| manglings(&name));
        names.extend(spellings.map(|name| (name, EntryPoint::legacy(procedure, integer8))));
        for &large in procedure.sizes().iter().filter(|&&large| procedure.in_f08() && !(large && integer8)) {
            let counts = if large { Counts::Large } else { Counts::unnamed(procedure, integer8) };
            for (suffix, entry) in f08_suffixes(procedure, abi, large, counts) {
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

/// Open MPI's `mpi_f08` passes addresses. The others pass descriptors if the compiler's are known.
fn f08_suffixes(procedure: &ProcedureSpec, abi: Abi, named_large: bool, counts: Counts) -> Vec<(String, EntryPoint)> {
    let descriptors =
        (abi != Abi::OpenMpi && procedure.takes_choice_buffer()).then_some(("f08ts", EntryPoint::Sections(counts)));
    let spell = |(style, entry)| match (named_large, abi) {
        (false, _) => vec![(format!("_{style}"), entry)],
        // MPICH 4 and 5 differ.
        (true, Abi::Mpich) => vec![(format!("_{style}_large"), entry), (format!("_c_{style}"), entry)],
        (true, _) => vec![(format!("_c_{style}"), entry)],
    };
    [("f08", EntryPoint::Fortran(counts))].into_iter().chain(descriptors).flat_map(spell).collect()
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
