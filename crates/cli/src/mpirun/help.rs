//! The flags as people read them: in `--help`, the manual page and completions.

use std::fmt::Write;

use clap::{Arg, ArgAction, Command, ValueHint};

use super::aliases::ALIASES;
use super::flags::{Flag, TABLES, Verdict};

/// As many as fit on a screen.
const COMMON: &str = "n N host hostfile map-by bind-to x mca timeout with-ft checkpoint-dir checkpoint-every \
    checkpoint-signal check profile trace stdin tag-output output-filename version";

const BINDING: &str = "Unless an option says otherwise, a rank gets a core for each of its OMP_NUM_THREADS or \
    SLURM_CPUS_PER_TASK threads,\nwithin one L3 cache, NUMA node or package where they fit, and away from other jobs.";

pub fn short() -> String {
    let mut text = String::from("Usage: mpirun [OPTIONS] PROGRAM [ARGUMENTS] [: [OPTIONS] PROGRAM [ARGUMENTS]]...\n\n");
    for flag in COMMON.split(' ').flat_map(Flag::named) {
        let _ = writeln!(text, "  {:<27}{}", format!("{} {}", dashed(flag.name()), flag.values), flag.text);
    }
    text + "\nOpen MPI's, Hydra's and Intel MPI's options work too: see `mpirun --help all`.\n"
}

pub fn full() -> String {
    let mut text = String::from("Each option takes one dash or two.\n");
    for (heading, flags) in TABLES {
        let _ = writeln!(text, "\n{heading}:");
        for flag in flags {
            let usage = format!("{} {}", Vec::from_iter(flag.names.split(' ').map(dashed)).join(", "), flag.values);
            let _ = writeln!(text, "  {}\n      {}", usage.trim_end(), flag.text);
        }
    }
    let _ = writeln!(text, "\n{BINDING}");
    text += "\nOther launchers' parameters and variables, which options overrule:\n";
    for alias in ALIASES {
        let _ = writeln!(text, "  {}\n      {}", alias.names.replace(' ', ", "), alias.meaning());
    }
    text
}

/// The flags as clap sees them. Its parser cannot read `-np` or `:`.
pub fn definition() -> Command {
    let arguments = Flag::all().filter(|flag| matches!(flag.verdict, Verdict::Obeyed(_))).map(|flag| {
        let name = flag.name();
        let argument = match name.as_bytes() {
            &[letter] => Arg::new(name).short(char::from(letter)),
            _ => Arg::new(name).long(name),
        };
        match flag.values {
            "FILE" | "DIR" => argument.value_name(flag.values).value_hint(ValueHint::AnyPath),
            values if values.is_empty() || values.starts_with('[') => argument.action(ArgAction::SetTrue),
            values => argument.value_names(values.split(' ')).value_hint(ValueHint::Other),
        }
        .help(flag.text)
    });
    let program = Arg::new("PROGRAM").help("the program and its arguments; after a lone colon, another may follow");
    Command::new("mpirun")
        .about("Start an MPI job")
        .disable_help_flag(true)
        .disable_version_flag(true)
        .args(arguments)
        .arg(program.required(true).num_args(1..).trailing_var_arg(true).value_hint(ValueHint::CommandWithArguments))
        .after_help(format!(
            "Each option takes one dash or two. `mpirun --help all` lists other launchers' names and options.\n\n{BINDING}"
        ))
}

fn dashed(name: &str) -> String {
    format!("{}{name}", if name.len() == 1 { "-" } else { "--" })
}
