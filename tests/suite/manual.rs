//! The installed manual pages and completions.

use ferry_tests::{Run, prefix};

#[test]
fn each_command_has_a_page_with_its_options() {
    for (page, option) in [("mpirun", "--map-by"), ("mpifort", "FERRY_FC"), ("ferry-info", "--parsable")] {
        let text = Run::new("man").arg(page).env("MANPATH", prefix().join("share/man")).run().succeeds();
        assert!(text.contains(option), "{text}");
    }
}

#[test]
fn bash_completes_options_and_subcommands() {
    for (command, typed, completed) in [("mpirun", "--hostf", "--hostfile\n"), ("ferry", "inf", "info\n")] {
        let words = format!("COMP_WORDS=({command} {typed}) COMP_CWORD=1");
        let script = format!(". ./{command}.bash; {words}; _{command} {command} {typed} {command}; echo $COMPREPLY");
        let bash = Run::new("bash").args(["-c", &script]).directory(prefix().join("share/bash-completion/completions"));
        assert_eq!(bash.run().succeeds(), completed);
    }
}
