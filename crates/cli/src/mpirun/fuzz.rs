//! Damaged command lines and files. Jobs are planned, and nothing is started.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ferry_fuzz::{fuzz, fuzz_file};

use super::{HostTable, Options, place};

#[test]
fn command_lines() {
    let samples = [
        "-n 4 -x A=1 -genv B 2 --mca btl tcp,self --timeout 1.5 --stdin 0 a.out -n 1 : -np 2 -env C=3 -- b",
        "-H me@a:2,[fd00::1]:3,localhost -n 7 --map-by node:PE=2,NOLOCAL --rank-by slot x : -H a,b --nolocal y",
        "-hosts a,b -ppn 2 --map-by ppr:1:package --bind-to core:overload-allowed --cpu-set 0 -usize 9 x",
        "--output tag,dir=out -prepend-pattern %r --with-ft ulfm -H b,a,b --map-by=seq -genvlist A,B x",
        "--map-by pe-list=0,0:ordered:span --rank-by numa:span -cpu-bind 2 -s 0 -hosts-group a[1-3] x",
        "--rtos timeout=1:2,exec-agent=nice --output file=a:nocopy --prepend-env A[:] b --display map,topo=a x",
    ];
    fuzz(&samples, |line| plans(line.split(|&byte| byte == b' ').map(|word| OsStr::from_bytes(word).into()), line));
}

#[test]
fn host_files() {
    let samples =
        ["a slots=2 max_slots=4 # fast\r\nme@b:3 port=22\n\n^c\nc\n[fd00::1]:2\n", "a:2 binding=core ifhn=x\na\n"];
    fuzz_file(&samples, |path| plans_with("-n 3 --hostfile", path, "x"));
}

#[test]
fn rank_files() {
    let samples = ["rank 0=a slot=1:0-2\nrank 2 = b slot=0,3\nrank 1=a slot=0:*\nrank 3=localhost\n"];
    fuzz_file(&samples, |path| plans_with("--rankfile", path, "x"));
}

#[test]
fn app_files() {
    let samples = ["# two\n-n 2 -H a:2 -x A='b c' ./ocean \"deep sea\"\n-np 1 --wdir /tmp air : -n 3 land\n"];
    fuzz_file(&samples, |path| plans_with("--app", path, ""));
}

#[test]
fn tune_files() {
    fuzz_file(&["--mca btl ^ofi -x A=1\nsingle_copy_min = '64K'\n"], |path| plans_with("-n 1 --tune", path, "x"));
}

fn plans_with(before: &str, file: &Path, after: &str) -> bool {
    let words = before.split(' ').map(Into::into).chain([file.into()]).chain(after.split_whitespace().map(Into::into));
    plans(words, &std::fs::read(file).unwrap())
}

fn plans(words: impl Iterator<Item = OsString>, input: &[u8]) -> bool {
    let Ok(Options { programs, mapping, binding, .. }) = Options::parse(words.collect()) else { return false };
    let mut hosts = HostTable::only("here".into());
    // A plan for millions of ranks rightly takes much memory.
    if input.split(|byte| !byte.is_ascii_digit()).any(|number| number.len() > 4) {
        return programs.iter().all(|program| hosts.for_program(program).is_ok());
    }
    place(&programs, &mut hosts, &mapping, &binding).is_ok()
}
