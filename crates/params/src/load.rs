//! Where values come from, and which of them wins.

use std::path::{Path, PathBuf};
use std::{env, fmt, io};

use crate::{Parameter, Params, REGISTRY, TransportChoice, text};

const OVERRIDE_FILE: &str = "/etc/ferry/params-override.conf";
const SYSTEM_FILE: &str = "/etc/ferry/params.conf";
const USER_FILES: [&str; 2] = [".ferry/params.conf", ".openmpi/mca-params.conf"];
/// The setting that replaces the user's and the system's files with a list, of which the leftmost wins.
const FILE_LIST: &str = "mca_base_param_files";

/// The parameters, with the account of how they came to be.
pub struct Loaded {
    pub params: Params,
    /// In the order of [`REGISTRY`].
    pub sources: Vec<Source>,
    /// Settings that name none of our parameters, highest precedence first.
    pub unknown: Vec<Setting>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub name: String,
    pub value: String,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Default,
    File { path: PathBuf, line: usize },
    Variable(String),
    CommandLine,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the parameter {} cannot be {:?} (from {}): expected {allowed}", .setting.name, .setting.value, .setting.source)]
    Value { setting: Setting, allowed: &'static str },
    #[error("{place}: expected `name = value`, found {text:?}")]
    Syntax { place: Source, text: String },
    #[error("cannot read the parameter file {}: {cause}", .path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
}

impl Params {
    /// The parameters of this process, from its environment and the parameter files.
    pub fn load() -> Result<Self, Error> {
        Ok(Loaded::new(Vec::new(), Vec::new())?.params)
    }
}

impl Loaded {
    /// Settles every parameter, given what `mpirun` found on its command line and in `--tune` files.
    pub fn new(command_line: Vec<Setting>, tuned: Vec<Setting>) -> Result<Self, Error> {
        let mut explicit = [tuned, variables(), command_line].concat();
        let mut settings = Vec::new();
        if let Some(list) = explicit.iter().rfind(|setting| setting.name == FILE_LIST) {
            for path in list.value.rsplit(',').filter(|path| !path.is_empty()) {
                settings.extend(Setting::read_file(path.as_ref())?);
            }
        } else {
            settings.extend(optional_file(SYSTEM_FILE.as_ref())?);
            if let Some(home) = env::var_os("HOME") {
                for name in USER_FILES.iter().rev() {
                    settings.extend(optional_file(&Path::new(&home).join(name))?);
                }
            }
        }
        settings.append(&mut explicit);
        settings.extend(optional_file(OVERRIDE_FILE.as_ref())?);
        Self::from_settings(settings)
    }

    /// The last setting of a parameter wins, and only it is checked, so a bad value can be overridden.
    fn from_settings(settings: Vec<Setting>) -> Result<Self, Error> {
        let mut loaded =
            Self { params: Params::default(), sources: vec![Source::Default; REGISTRY.len()], unknown: Vec::new() };
        for setting in settings.into_iter().rev() {
            match Parameter::position(&setting.name) {
                None => loaded.unknown.push(setting),
                Some(index) if loaded.sources[index] != Source::Default => {}
                Some(index) => match (REGISTRY[index].set)(&mut loaded.params, setting.value.trim()) {
                    Some(()) => loaded.sources[index] = setting.source,
                    None => return Err(Error::Value { setting, allowed: REGISTRY[index].allowed }),
                },
            }
        }
        if loaded.params.bypasses_btl() {
            loaded.params.btl = TransportChoice::default();
        }
        Ok(loaded)
    }
}

impl Setting {
    /// Reads a line of the form `name = value`.
    pub fn parse(text: String, place: Source) -> Result<Self, Error> {
        let Some((name, value)) = text.split_once('=') else { return Err(Error::Syntax { place, text }) };
        let value = value.trim();
        let unquoted = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
        Ok(Self { name: name.trim().into(), value: unquoted.unwrap_or(value).into(), source: place })
    }

    fn read_file(path: &Path) -> Result<Vec<Self>, Error> {
        let lines = text::read_lines(path).map_err(|cause| Error::Unreadable { path: path.into(), cause })?;
        lines.into_iter().map(|(line, text)| Self::parse(text, Source::File { path: path.into(), line })).collect()
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Default => write!(f, "the default"),
            Self::File { path, line } => write!(f, "{}, line {line}", path.display()),
            Self::Variable(name) => write!(f, "the variable {name}"),
            Self::CommandLine => write!(f, "the command line"),
        }
    }
}

/// A missing file gives no settings. Nor does one in a directory that we may not search, such as another user's home.
fn optional_file(path: &Path) -> Result<Vec<Setting>, Error> {
    if path.exists() { Setting::read_file(path) } else { Ok(Vec::new()) }
}

/// The settings in the environment, with ours last so that they win.
fn variables() -> Vec<Setting> {
    let mut by_prefix = [("PRTE_MCA_", Vec::new()), ("OMPI_MCA_", Vec::new()), ("FERRY_", Vec::new())];
    for (variable, value) in env::vars_os() {
        let Some(variable) = variable.to_str() else { continue };
        for (prefix, settings) in &mut by_prefix {
            if let Some(name) = variable.strip_prefix(*prefix) {
                let (name, value) = (name.to_lowercase(), value.to_string_lossy().into());
                settings.push(Setting { name, value, source: Source::Variable(variable.into()) });
            }
        }
    }
    by_prefix.into_iter().flat_map(|(_, settings)| settings).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn btl_chooses_the_transports_only_where_it_would_in_open_mpi() {
        let every = "self,shm,tcp,ofi,ucx";
        for (line, expected) in [
            ("pml=ucx btl=^vader,tcp,openib,uct", every),
            ("pml=ucx btl=self,vader", every),
            ("pml=cm mtl=ofi btl=^ofi,tcp", every),
            ("mtl=psm2 btl=^vader", every),
            ("pml=^ob1 btl=tcp", every),
            ("btl=^vader,tcp,openib,uct", every),
            ("btl=self", every),
            ("pml=ob1 btl=self", "self"),
            ("pml=ob1 mtl=ofi btl=tcp,self", "self,tcp"),
            ("pml=^ucx mtl=^ofi btl=tcp,self", "self,tcp"),
            ("btl=^shm,tcp", "self,ofi,ucx"),
        ] {
            let settings = line.split(' ').map(|text| Setting::parse(text.into(), Source::CommandLine).unwrap());
            let params = Loaded::from_settings(settings.collect()).unwrap().params;
            assert_eq!(crate::Value::show(&params.btl), expected, "{line}");
        }
    }

    #[test]
    fn fuzz_parameter_files() {
        let sample = "# tuning\r\nbtl = ^ofi,tcp\nsingle_copy_min = '64 KiB' # why\ncheck=yes\nbtl_tcp_port_min = 9000\n\
            btl_tcp_port_range = 100\ncoll_algorithm = \"tree\"\nbtl_tcp_if_include = eth0, 10.1.0.0/16\npml = ob1\n";
        ferry_fuzz::fuzz_file(&[sample], |path| {
            let Ok(Loaded { params, .. }) = Setting::read_file(path).and_then(Loaded::from_settings) else {
                return false;
            };
            let mut copy = Params::default();
            REGISTRY.iter().for_each(|parameter| (parameter.set)(&mut copy, &(parameter.get)(&params)).unwrap());
            assert!(copy == params && !params.tcp_ports().is_empty());
            true
        });
    }
}
