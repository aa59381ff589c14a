//! `cargo install` copies only programs, and an MPI is libraries and headers too. So `ferry` carries a whole prefix,
//! which it unpacks on first use, and every command becomes its namesake there.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, io};

/// What each command but `ferry` does. It leaves the unpacking to `ferry`, which keeps the name it is called with.
pub fn forward() -> ! {
    become_command(prefix().and_then(|prefix| match prefix.exists() {
        true => Ok(prefix.join("bin/ferry")),
        false => Ok(env::current_exe()?.with_file_name("ferry")),
    }))
}

/// Where this build is unpacked.
pub fn prefix() -> io::Result<PathBuf> {
    let named = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|directory| directory.is_absolute());
    let data = named.or_else(|| Some(env::home_dir()?.join(".local/share")));
    let data = data.ok_or_else(|| io::Error::other("there is no home directory to unpack it in; set XDG_DATA_HOME"))?;
    Ok(data.join("ferry").join(env!("FERRY_BUILD")))
}

pub fn become_command(program: io::Result<PathBuf>) -> ! {
    let mut arguments = env::args_os();
    let name = arguments.next().unwrap_or_default();
    let error = program.map_or_else(|error| error, |program| Command::new(program).arg0(&name).args(arguments).exec());
    eprintln!("{}: cannot start Ferry: {error}", Path::new(&name).display());
    process::exit(1)
}
