//! MPI_T, monitoring, profiles, traces and the report.

use std::fs;
use std::path::Path;

use ferry_tests::{
    Abi, Run, TCP, build, check_with, eventually, marked, mpirun, prefix, repository, scratch, tool, wrapper,
};
use serde_json::{Value, json};

fn traffic(flags: &str, directory: &Path) -> Run {
    mpirun(&format!("-n 3 {flags}")).arg(build("traffic", Abi::Standard)).directory(directory)
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn report(profile: &Path) -> Run {
    tool("ferry").arg("report").arg(profile)
}

#[test]
fn the_tool_interface() {
    for abi in Abi::ALL {
        check_with("tool_interface", abi, 3, "--mca connect_timeout 77 --mca pml_monitoring_enable 2");
    }
}

#[test]
fn thousands_of_handles_and_registrations_all_work() {
    mpirun("-n 3").arg(build("many_watched", Abi::Standard)).arg("5000").run().succeeds();
}

#[test]
fn prof_files_count_every_kind_of_traffic() {
    let directory = scratch();
    let flags = "--mca pml_monitoring_enable 2 --mca pml_monitoring_enable_output 3 --mca pml_monitoring_filename run";
    traffic(flags, directory.path()).run().succeeds();
    let text = fs::read_to_string(directory.path().join("run.0.prof")).unwrap().replace('\t', "|");
    for line in [
        "# POINT TO POINT\nE|0|1|10000 bytes|5 msgs sent|",
        // The histogram's lower buckets count the library's own messages too.
        &format!(",1,1,2{}\nE|0|2|24 bytes|2 msgs sent|", ",0".repeat(53)),
        "# OSC\nS|0|1|20 bytes|2 msgs sent\nR|0|1|28 bytes|1 msgs sent\n# COLLECTIVES\nC|0|1|240 bytes|3 msgs sent\n",
        "D|MPI_COMM_WORLD|procs: 0,1,2\nO2A|0|80 bytes|1 msgs sent\nA2O|0|160 bytes|1 msgs sent\nA2A|0|240 bytes|1 msgs",
    ] {
        assert!(text.contains(line), "no {line:?} in\n{text}");
    }
}

#[test]
fn the_users_traffic_is_counted_as_open_mpi_counts_it() {
    let flags = "--mca pml_monitoring_enable 2 --mca pml_monitoring_enable_output 3 --mca pml_monitoring_filename run";
    let (ours, theirs) = (scratch(), scratch());
    traffic(flags, ours.path()).run().succeeds();
    let source = repository().join("tests/programs/traffic.c");
    wrapper(Abi::OpenMpi, "mpicc").arg(source).directory(theirs.path()).run().succeeds();
    let open_mpi = Run::new("mpirun.openmpi").words("--allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo");
    let open_mpi = open_mpi.words("--mca pml ob1,monitoring --mca btl vader,self --mca osc rdma,monitoring -n 3");
    open_mpi.words(flags).arg("./a.out").directory(theirs.path()).run().succeeds();
    for rank in 0..3 {
        // Histograms take in the libraries' own messages. Open MPI 4 misses the persistent sends, to the rank before.
        let starts = ["E", "S", "R"].map(|kind| format!("{kind}\t{rank}\t{}\t", (rank + 1) % 3));
        let [ours, theirs] = [&ours, &theirs].map(|directory| {
            let text = fs::read_to_string(directory.path().join(format!("run.{rank}.prof"))).unwrap();
            let users = text.lines().filter(|line| starts.iter().any(|start| line.starts_with(start)));
            Vec::from_iter(users.map(|line| line.split(" sent").next().unwrap().to_owned()))
        });
        assert!(ours == theirs && ours.len() == 3, "{ours:#?} and {theirs:#?}");
    }
}

#[test]
fn a_profile_and_a_trace_agree_with_the_program() {
    let directory = scratch();
    traffic("--profile run.json --trace run.trace", directory.path()).run().succeeds();
    let path = directory.path().join("run.json");
    let flows = json!([{"to": 0, "messages": 5, "bytes": 10000}, {"to": 1, "messages": 2, "bytes": 24}]);
    assert_eq!(read_json(&path)["ranks"][2]["profile"]["point_to_point"], flows);
    let summary = report(&path).run().succeeds();
    assert!(summary.contains("29.4 KiB in 21 messages") && !summary.contains("Cut short"), "{summary}");
    let trace = read_json(&directory.path().join("run.trace"));
    assert_eq!(trace.as_array().unwrap().iter().filter(|event| event["name"] == "MPI_Sendrecv").count(), 15);
    traffic("--profile no/such/folder", directory.path()).run().fails(1, &["cannot write the profile no/such/folder"]);
    traffic("--profile both --trace ./both", directory.path()).run().fails(1, &["cannot both go to", "both"]);
}

#[test]
fn tools_keep_nothing_that_will_not_be_read() {
    let (directory, program) = (scratch(), build("churn", Abi::Standard));
    mpirun("-n 1 --check --profile run.json").arg(&program).directory(directory.path()).run().succeeds();
    Run::new(program).env("FERRY_TRACE", "unwritten").run().fails(0, &["gets no profile or trace"]);
}

#[test]
fn a_profile_says_how_the_job_was_set_up_and_what_its_files_took() {
    let directory = scratch();
    let job =
        Run::new("taskset").words("-c 0").arg(prefix().join("bin/mpirun")).words("-n 3 --profile run.json").words(TCP);
    job.arg(build("tidy", Abi::Mpich)).directory(directory.path()).run().succeeds();
    let path = directory.path().join("run.json");
    let file = &read_json(&path)["ranks"][1]["profile"]["files"][0];
    assert_eq!([&file["read"]["bytes"], &file["written"]["bytes"]], [24000; 2]);
    let summary = report(&path).run().succeeds();
    assert!(summary.starts_with("* 3 ranks share 1 core on"), "{summary}");
    for phrase in
        ["talk over TCP", "ranks 0-2 on 0\n", "mpirun -n 3 --profile run.json", "tidy.bin", "70.3 KiB", " in exchange"]
    {
        assert!(summary.contains(phrase), "no {phrase:?} in {summary}");
    }
}

#[test]
fn short_calls_are_all_counted_and_their_time_is_sampled_to_their_sites() {
    let directory = scratch();
    let job = mpirun("-n 1 --profile run.json").arg(build("call_sites", Abi::Standard)).directory(directory.path());
    job.run().succeeds();
    let profile = read_json(&directory.path().join("run.json"));
    let (sites, rank) = (profile["sites"].to_string(), &profile["ranks"][0]["profile"]);
    assert!(["often", "seldom"].iter().all(|mark| sites.contains(&marked("call_sites.c", mark))), "{sites}");
    let call = rank["calls"].as_array().unwrap().iter().find(|call| call["name"] == "MPI_Sendrecv").unwrap();
    let at_sites: f64 = rank["sites"].as_array().unwrap().iter().map(|site| site["seconds"].as_f64().unwrap()).sum();
    assert!(call["count"] == 3_000_000 && at_sites > call["seconds"].as_f64().unwrap() - 0.001, "{rank}");
}

#[test]
fn a_job_that_is_killed_leaves_its_profile() {
    let directory = scratch();
    let job = traffic("--profile run.json", directory.path()).arg("stay").start();
    let top = || tool("ferry").arg("top").arg(job.id().to_string()).run().stdout;
    eventually("the others wait for rank 1, and all have spoken since their session", || {
        let table = top();
        table.matches("waiting in MPI_Finalize").count() == 2
            && table.matches('%').count() == 4
            && !table.contains("Session")
    });
    job.signal("TERM");
    job.wait().fails(143, &[]);
    let path = directory.path().join("run.json");
    assert!(report(&path).run().succeeds().contains("3 of the ranks did not finalize"));
    assert!(read_json(&path)["ranks"][1]["profile"]["calls"].to_string().contains("MPI_Sendrecv"));
}

#[test]
fn a_damaged_profile_is_refused() {
    let directory = scratch();
    let (path, whole) = (directory.path().join("run.json"), ring_profile(2, "host").to_string());
    for (text, cause) in [
        (whole[..whole.len() / 2].into(), "EOF while parsing"),
        (whole.replace(r#""version":1"#, r#""version":9"#), "version 9"),
        (whole.replace(r#""rank":1"#, r#""rank":0"#), "repeated"),
        (whole.replace("2.0", "-2.0"), "negative"),
        ("[".repeat(100_000), "not a profile"),
    ] {
        fs::write(&path, text).unwrap();
        report(&path).run().fails(1, &["run.json", cause]);
    }
}

#[test]
fn a_browser_shows_the_page_with_names_as_text() {
    let (directory, host) = (scratch(), "</title></svg><script>document.title='run'</script>");
    let path = directory.path().join("run.json");
    for (ranks, cells, tip) in
        [(4, 4, "on &lt;/title&gt;&lt;/svg&gt;&lt;script&gt;"), (4096, 128, "ranks 64-127 to ranks 128-191")]
    {
        fs::write(&path, ring_profile(ranks, host).to_string()).unwrap();
        report(&path).run().succeeds();
        let browser =
            Run::new("chromium").words("--headless --no-sandbox --disable-gpu --disable-background-networking");
        let browser = browser.arg("--host-resolver-rules=MAP * ~NOTFOUND").env("HOME", directory.path());
        let page = browser.arg("--dump-dom").arg(path.with_extension("html")).run().succeeds();
        assert_eq!(page.matches(r#"class="cell""#).count(), cells);
        assert!(page.contains(tip) && page.contains("<td>MPI_Send</td>") && !page.contains("<script"), "{page}");
    }
}

/// Of version 1.
fn ring_profile(size: u32, host: &str) -> Value {
    let rank = |rank: u32| {
        let profile = json!({
            "seconds": 2.0, "inside": null, "internal": [], "one_sided": [], "sizes": [0, 0, 0, 0, 1],
            "calls": [{"name": "MPI_Send", "count": 1, "seconds": 0.5, "waiting": 0.25}],
            "point_to_point": [{"to": (rank + 1) % size, "messages": 1, "bytes": 8}],
        });
        json!({"job": 0, "rank": rank, "host": host, "finalized": true, "profile": profile})
    };
    json!({"format": "ferry-profile", "version": 1, "ranks": Vec::from_iter((0..size).map(rank))})
}
