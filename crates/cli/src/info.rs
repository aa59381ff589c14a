//! `ferry info`, also called `ompi_info`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};
use ferry_params::{Loaded, Parameter, Params, REGISTRY, Source};

use crate::VERSION;
use crate::prefix::install_prefix;
use crate::words::near_miss;

/// The lines that build scripts look for.
const GPU_SUPPORT: &str = "options:mpi_ext:cuda, ftmpi, rocm
mca:mpi:base:param:mpi_built_with_cuda_support:value:true
mca:mpi:base:param:mpi_built_with_rocm_support:value:true
";

/// List the parameters, each with its value, source and meaning
#[derive(clap::Parser)]
#[command(name = "Ferry", version)]
pub struct Query {
    /// Show only the parameters whose names contain this
    name: Option<String>,
    /// Print Open MPI's colon-separated lines
    #[arg(long, alias = "parseable")]
    parsable: bool,
    /// Print the table of the manual
    #[arg(long, conflicts_with = "parsable")]
    markdown: bool,
    /// Open MPI's way to choose parameters; `all` matches any
    #[arg(long, alias = "params", num_args = 1..=2, value_names = ["FRAMEWORK", "COMPONENT"])]
    param: Vec<String>,
    #[arg(short, long, hide = true)]
    all: bool,
    #[arg(short, long, hide = true)]
    level: Option<u8>,
}

impl Query {
    pub fn answer(self) -> Result<ExitCode> {
        let loaded = Loaded::new(Vec::new(), Vec::new())?;
        warn_of_near_misses(&loaded);
        let words: Vec<_> = self.name.iter().chain(&self.param).filter(|word| *word != "all").collect();
        let wanted =
            |parameter: &Parameter| parameter.names().any(|name| words.iter().all(|word| name.contains(*word)));
        let chosen: Vec<_> = REGISTRY.iter().zip(&loaded.sources).filter(|(parameter, _)| wanted(parameter)).collect();
        if let (Some(name), []) = (&self.name, &chosen[..]) {
            bail!("no parameter's name contains {name:?}{}", suggestion(name).unwrap_or_default());
        }

        let prefix = install_prefix()?;
        let mut text = match (self.markdown, self.parsable) {
            (true, _) => "| Parameter | Default | Meaning |\n|---|---|---|\n".into(),
            (_, true) => format!("package:Ferry\nferry:version:full:{VERSION}\npath:prefix:{}\n", prefix.display()),
            _ => format!("Ferry {VERSION} (MPI 5.0), installed in {}\n", prefix.display()),
        };
        if self.parsable && words.is_empty() {
            text += GPU_SUPPORT;
        }
        for (parameter, source) in chosen {
            text += &self.describe(parameter, &loaded.params, source);
        }
        match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(ExitCode::SUCCESS),
        }
    }

    fn describe(&self, parameter: &Parameter, params: &Params, source: &Source) -> String {
        let (name, meaning, value) = (parameter.name, parameter.meaning(), (parameter.get)(params));
        let aliases = match parameter.aliases {
            [] => String::new(),
            aliases => format!(" Also `{}`.", aliases.join("`, `")),
        };
        if self.markdown {
            format!("| `{name}` | {} | {meaning}{aliases} |\n", (parameter.get)(&Params::default()))
        } else if self.parsable {
            let start = format!("mca:ferry:base:param:{name}");
            format!("{start}:value:{value}\n{start}:source:{source}\n{start}:help:{meaning}\n")
        } else {
            format!("\n{name} = {value:?} (from {source})\n    {meaning}{aliases}\n    Takes {}.\n", parameter.allowed)
        }
    }
}

/// Open MPI has hundreds of parameters that mean nothing here, so only a likely slip of the finger gets a word.
pub fn warn_of_near_misses(loaded: &Loaded) {
    for setting in &loaded.unknown {
        if let Some(suggestion) = suggestion(&setting.name) {
            eprintln!("ferry: ignoring the unknown parameter {} (from {}){suggestion}", setting.name, setting.source);
        }
    }
}

fn suggestion(name: &str) -> Option<String> {
    near_miss(name, REGISTRY.iter().flat_map(Parameter::names)).map(|meant| format!("; did you mean {meant}?"))
}
