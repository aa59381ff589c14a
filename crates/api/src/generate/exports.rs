//! The names that each library exports, and the scripts that make the linker export them.

use super::entries::Entry;
use super::{each, values};
use crate::{Abi, Api, Form, Procedure};

/// A public name, and the symbol in the static library that it stands for.
pub struct Export {
    pub name: String,
    pub symbol: String,
}

pub fn exports(api: &Api, abi: Abi) -> Vec<Export> {
    let mut exports = Vec::new();
    let mut export = |name: &str, symbol: &str| exports.push(Export { name: name.into(), symbol: symbol.into() });
    for procedure in &api.procedures {
        for (name, entry) in c_names(procedure, abi) {
            let symbol = entry.symbol(procedure);
            export(&name, &symbol);
            export(&format!("P{name}"), &symbol);
        }
    }
    if abi == Abi::OpenMpi {
        values::open_mpi_objects(api).into_iter().for_each(|(object, _)| export(object, object));
    }
    for line in crate::lines(include_str!("../../table/symbols.txt")) {
        let mut words = line.split_whitespace();
        let (abis, symbol) = words.next().zip(words.next()).expect("a row has ABIs and a symbol");
        if abis == "all" || abis.split(',').any(|name| name == abi.name()) {
            let names: Vec<_> = words.collect();
            if names.is_empty() {
                export(symbol, symbol);
            }
            names.into_iter().for_each(|name| export(name, symbol));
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

/// Hides everything else.
pub fn version_script(exports: &[Export]) -> String {
    format!("{{\nglobal:\n{}local: *;\n}};\n", each(exports, |export| format!("{};\n", export.name)))
}

fn c_names(procedure: &Procedure, abi: Abi) -> Vec<(String, Entry)> {
    let name = procedure.c_name();
    let plain = match abi {
        _ if procedure.is("fortran") => return Vec::new(),
        _ if procedure.is("hot") => Entry::Hot(abi),
        Abi::OpenMpi | Abi::Mpich if procedure.is("always_large") => Entry::C { large: true },
        _ => Entry::C { large: false },
    };
    let mut names = vec![(name.clone(), plain)];
    if procedure.has_large_form() {
        names.push((format!("{name}_c"), Entry::C { large: true }));
    }
    // Open MPI 4.1 had the persistent collectives as an extension.
    if abi == Abi::OpenMpi && procedure.form == Form::Persistent {
        names.push((name.replace("MPI_", "MPIX_"), plain));
    }
    names
}
