//! The manual: its first program, the installed pages and the completions.

use std::fs;

use ferry_tests::{Run, path_with, prefix, repository, scratch};

#[test]
fn each_command_has_a_page_with_its_options() {
    for (page, option) in [("mpirun", "--map-by"), ("mpif90", "FERRY_FC"), ("ferry-info", "--parsable")] {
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

#[test]
fn fish_and_zsh_complete_them_too() {
    for (typed, word) in
        [("mpirun --host a --hostf", "--hostfile"), ("ferry inf", "info"), ("mpicc --showme:v", "version")]
    {
        let fish =
            Run::new("fish").args(["--no-config", "-c", &format!("set fish_complete_path .; complete -C '{typed}'")]);
        let fish = fish.env("PATH", path_with(prefix()));
        let offered = fish.directory(prefix().join("share/fish/vendor_completions.d")).run().succeeds();
        assert!(offered.contains(&format!("{word}\t")), "{offered}");

        let zsh = Run::new("zsh").arg(repository().join("tests/programs/complete.zsh")).arg(typed).env("TERM", "xterm");
        let line = zsh.directory(prefix().join("share/zsh/site-functions")).run().succeeds();
        assert!(line.rsplit('<').next().unwrap().contains(word) && !line.contains("_arguments"), "{line}");
    }
}

#[test]
fn the_first_program_prints_what_its_page_says() {
    let (page, directory) = (fs::read_to_string(repository().join("docs/getting-started.md")).unwrap(), scratch());
    let block = |language| page.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap();
    fs::write(directory.path().join("hello.c"), block("c")).unwrap();
    let shell = Run::new("env").shell(block("sh")).directory(&directory).env("PATH", path_with(prefix()));
    assert_eq!(shell.run().succeeds(), block("text"));
}
