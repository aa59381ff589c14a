//! Parameters: where they are set, which place wins, and what is said of mistakes.

use std::fs;

use ferry_tests::{mpirun, prefix, repository, scratch, tool};

#[test]
fn sources_win_in_open_mpis_order() {
    let home = scratch();
    fs::create_dir(home.path().join(".openmpi")).unwrap();
    fs::write(home.path().join(".openmpi/mca-params.conf"), "\u{feff}# mine\r\n\r\n\tunexpected_limit\t=  1 # low\r\n")
        .unwrap();
    fs::write(home.path().join("tune"), "-mca unexpected_limit 2\n").unwrap();
    let seen_by_rank = |flags: &str, variables: &[(&str, &str)]| {
        let job = mpirun(flags).words("-n 1").arg(prefix().join("bin/ompi_info")).words("--parsable unexpected_limit");
        let job = variables.iter().fold(job, |job, (name, value)| job.env(name, value));
        let text = job.env("HOME", home.path()).directory(&home).run().succeeds();
        text.lines().find_map(|line| line.split_once(":value:")).unwrap().1.to_owned()
    };
    let variables = [("OMPI_MCA_unexpected_limit", "3"), ("FERRY_UNEXPECTED_LIMIT", "4")];
    assert_eq!(seen_by_rank("", &[]), "1");
    assert_eq!(seen_by_rank("--tune tune", &[]), "2");
    assert_eq!(seen_by_rank("--tune tune", &variables[..1]), "3");
    assert_eq!(seen_by_rank("--tune tune", &variables), "4");
    assert_eq!(seen_by_rank("--tune tune --mca unexpected_limit 5K", &variables), "5120");
    let listing = tool("ferry").words("info unexpected").env("HOME", home.path()).run().succeeds();
    assert!(listing.contains("mca-params.conf, line 3"), "{listing}");
}

#[test]
fn a_bad_value_is_named_with_its_place_and_what_is_allowed() {
    mpirun("--mca coll_algorithm fast true").run().fails(1, &["coll_algorithm", "\"fast\"", "command line", "auto, "]);
    mpirun("true").env("OMPI_MCA_btl", "tpc").run().fails(1, &["OMPI_MCA_btl", "\"tpc\"", "tcp"]);
    mpirun("--mca mca_base_param_files /nowhere true").run().fails(1, &["cannot read", "/nowhere"]);
}

#[test]
fn only_near_misses_get_a_word() {
    assert_eq!(mpirun("--mca pml ob1 --mca mtl ^psm2 --mca huge_pages 0 true").run().fails(0, &[]).stderr, "");
    mpirun("--mca btl_tcp_if_inclde lo true").run().fails(0, &["did you mean btl_tcp_if_include?"]);
}

#[test]
fn the_manual_lists_every_parameter() {
    let table = tool("ferry").words("info --markdown").run().succeeds();
    let page = fs::read_to_string(repository().join("docs/parameters.md")).unwrap();
    assert!(page.ends_with(&table), "end docs/parameters.md with the output of `ferry info --markdown`:\n{table}");
}
