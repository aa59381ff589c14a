//! Checkpoints and restarts, with real CRIU. Even the jobs of one host run in a cluster, whose mounts are its own.

use std::fs;
use std::path::PathBuf;

use ferry_tests::{Abi, Cluster, OFI, Outcome, Running, TCP, UCX, build, eventually, path_with, prefix};

/// The exit status of a job that a checkpoint has stopped.
pub const STOPPED: i32 = 75;

#[test]
fn a_killed_job_goes_on_from_its_checkpoint_again_and_again() {
    for (abi, flags) in [(Abi::Standard, ""), (Abi::OpenMpi, TCP), (Abi::Mpich, "--with-ft ulfm")] {
        let site = Site::with_marathon(abi);
        let mut job = site.start(&format!("mpirun -n 3 {flags} --output-filename copies ./marathon"));
        for _ in 0..2 {
            site.await_rounds();
            site.checkpoint("saved").fails(0, &["saving: 0 of 3 ranks"]);
            site.await_rounds();
            site.kill(job);
            job = site.start("ferry restart saved");
        }
        let remarks = site.finish(job, 3);
        assert!(remarks.contains("log.1 gained after the checkpoint to "), "{remarks}");
        assert_eq!(site.read("copies/1/rank.0/stdout"), site.read("out"));
        assert!(!site.read("log.0.after-checkpoint.2").is_empty());
        assert_eq!(site.shell("find saved -perm /077; ls saved | wc -l").succeeds(), "3\n");
    }
}

#[test]
fn a_job_on_a_fabric_goes_on_after_a_checkpoint_and_from_it() {
    for network in [OFI, UCX] {
        let site = Site::with_marathon(Abi::Standard);
        let job = site.start(&format!("mpirun -n 3 {network} ./marathon"));
        site.await_rounds();
        site.checkpoint("saved").succeeds();
        site.await_rounds();
        site.kill(job);
        site.finish(site.start("ferry restart saved"), 3);
    }
}

#[test]
fn an_ordinary_user_saves_and_restarts_a_job() {
    let site = Site::with_marathon(Abi::Standard);
    // CRIU needs the second capability where the bounding set is not full, as in a container.
    let copy = format!("mkdir own && cp -a '{0}/bin' '{0}/lib' own && cp $FERRY_CRIU criu", prefix().display());
    site.shell(&format!(
        "{copy} && touch out && chown -R nobody . && setcap cap_checkpoint_restore,cap_setpcap+eip criu"
    ))
    .succeeds();
    let user = "setpriv --reuid nobody --regid nogroup --clear-groups env HOME=$PWD FERRY_CRIU=$PWD/criu";
    let job = site.start(&format!("{user} own/bin/mpirun -n 3 ./marathon"));
    site.await_rounds();
    site.shell(&format!("{user} own/bin/ferry checkpoint $(cat pid) saved --stop")).succeeds();
    site.await_end(job).fails(STOPPED, &[]);
    site.finish(site.start(&format!("{user} own/bin/ferry restart saved")), 3);
}

#[test]
fn an_output_file_begun_after_the_checkpoint_is_kept() {
    let site = Site::with_marathon(Abi::Standard);
    let job = site.start("mpirun -n 1 --output-filename copies sh -c './marathon; cat words >&2'");
    site.await_rounds();
    site.checkpoint("saved").succeeds();
    fs::write(site.path("words"), "first\n").unwrap();
    site.finish(job, 1);
    fs::write(site.path("words"), "second\n").unwrap();
    site.await_end(site.start("ferry restart saved")).fails(0, &["stderr.after-checkpoint.1"]);
    assert_eq!(site.read("copies/1/rank.0/stderr.after-checkpoint.1"), "first\n");
    assert_eq!(site.read("copies/1/rank.0/stderr"), "second\n");
}

#[test]
fn an_overwritten_file_is_put_back_or_refused() {
    let site = Site::with_marathon(Abi::Standard);
    site.shell("printf before >short; truncate -s 65M long").succeeds();
    let job = site.start("mpirun -n 1 sh -c './marathon 3<>short 4<>long'");
    site.await_rounds();
    site.checkpoint("saved --stop").succeeds();
    site.await_end(job).fails(STOPPED, &[]);

    site.shell("printf afterwards >short; printf x 1<>long; echo more >>long").succeeds();
    site.shell("ferry restart saved").fails_saying(&["long was overwritten", "--force"]);
    assert_eq!(site.read("short"), "afterwards");
    site.finish(site.start("ferry restart saved --force"), 1);
    assert_eq!([site.read("short"), site.read("short.after-checkpoint.1")], ["before", "afterwards"]);
}

#[test]
fn a_job_across_hosts_moves_to_others() {
    let site = Site::with_marathon(Abi::Standard);
    let job = site.start("mpirun --host h1:2,h2:1 sh -c './marathon; echo $PMI_RANK is done >&2'");
    site.await_rounds();
    site.checkpoint("saved").succeeds();
    site.await_rounds();
    site.checkpoint("saved --stop").succeeds();
    site.await_end(job).fails(STOPPED, &["ferry restart"]);
    site.shell("ferry restart saved --host h3").fails_saying(&["ran on 2 hosts"]);
    let remarks = site.finish(site.start("ferry restart saved --host h3,head"), 3);
    assert!(remarks.contains("2 is done") && site.cluster.bytes_from(3) > 1_000_000, "{remarks}");
}

#[test]
fn a_job_under_slurm_goes_on_in_a_new_allocation() {
    let site = Site::with_marathon_in(Cluster::with_slurm(), Abi::Standard);
    let flags = "--checkpoint-dir saved --checkpoint-signal TERM";
    let job = site.start(&format!("salloc -Q -w h1,h2 -n 3 sh -c 'echo $$ >pid; exec mpirun {flags} ./marathon'"));
    site.await_rounds();
    site.shell("kill -TERM $(cat pid)").succeeds();
    site.await_end(job).fails(STOPPED, &["saved 3 ranks"]);
    let before = site.cluster.bytes_from(3);
    site.finish(site.start("salloc -Q -w h2,h3 ferry restart saved"), 3);
    assert!(site.cluster.bytes_from(3) > before + 1_000_000);
}

#[test]
fn the_rest_of_the_input_comes_from_the_restart() {
    let site = Site::with_marathon(Abi::Standard);
    site.shell("mkfifo tap").succeeds();
    let job = site.start("mpirun -n 1 sh -c './marathon; head -n 1 >&2' 0<>tap");
    site.await_rounds();
    site.checkpoint("saved --stop").succeeds();
    site.await_end(job).fails(STOPPED, &[]);
    site.shell("echo the rest >input").succeeds();
    assert!(site.finish(site.start("ferry restart saved <input"), 1).ends_with("the rest\n"));
}

#[test]
fn mpirun_takes_checkpoints_by_the_clock_and_on_a_signal() {
    let site = Site::with_marathon(Abi::Standard);
    let job =
        site.start("mpirun -n 1 --checkpoint-dir saved --checkpoint-every 1s --checkpoint-signal USR1:stop ./marathon");
    eventually("there was a checkpoint", || site.path("saved/manifest.json").exists());
    site.shell("kill -USR1 $(cat pid)").succeeds();
    site.await_end(job).fails(STOPPED, &["saved 1 rank in"]);
    site.shell("mpirun --checkpoint-dir saved --checkpoint-every 1h true").fails_saying(&["another job"]);
    assert!(!site.path("saved/finished").exists());

    site.shell("mv saved moved").succeeds();
    let (before, job) = (site.read("moved/manifest.json"), site.start("ferry restart moved"));
    eventually("the restarted job took one too", || site.read("moved/manifest.json") != before);
    site.finish(job, 1);
    site.shell("ferry restart moved").fails_saying(&["has finished", "moved/finished"]);
    for (flags, complaint) in
        [("every soon", "such as 90s"), ("every 1h", "need --checkpoint-dir"), ("signal KILL", "USR1")]
    {
        site.shell(&format!("mpirun --checkpoint-{flags} true")).fails_saying(&[complaint]);
    }
}

#[test]
fn a_checkpoint_that_fails_harms_neither_the_job_nor_the_one_before() {
    let site = Site::with_marathon(Abi::Standard);
    site.shell("mkdir small && mount -t tmpfs -o size=1g none small").succeeds();
    let job = site.start("mpirun --host head:2,h1:1 ./marathon");
    site.await_rounds();
    site.checkpoint("small").succeeds();
    let listing = site.shell("find small | sort").succeeds();
    site.shell("FERRY_CRIU=/no/criu ferry checkpoint $(cat pid) small").fails_saying(&["/no/criu", "install CRIU"]);
    site.checkpoint("marathon/below").fails_saying(&["cannot write in"]);
    for percent in [101, 160, 195] {
        let size = format!("$(($(du -sk small | cut -f1) * {percent} / 100))k");
        site.shell(&format!("mount -o remount,size={size} small")).succeeds();
        site.checkpoint("small --stop").fails_saying(&["no checkpoint was taken", "is full"]);
        assert_eq!(site.shell("find small | sort").succeeds(), listing);
    }
    site.await_rounds();
    site.shell("ferry restart small").fails_saying(&["still running"]);

    site.shell("mount -o remount,size=1g small").succeeds();
    let cut_short = site.in_background("ferry checkpoint $(cat pid) small 2>&1");
    cut_short.await_output(|text| text.contains("saving"));
    site.kill(job);
    site.finish(site.start("ferry restart small"), 3);
}

#[test]
fn a_restart_refuses_what_has_changed_except_ferry_itself() {
    let site = Site::with_marathon(Abi::Mpich);
    site.shell(&format!("mkdir own && cp -a '{0}/bin' '{0}/lib' own", prefix().display())).succeeds();
    let job = site.start("own/bin/mpirun -n 2 ./marathon");
    site.await_rounds();
    site.checkpoint("saved --stop").succeeds();
    site.await_end(job).fails(STOPPED, &[]);

    let overwrite = "printf spoilt | dd of=$file bs=1 seek=100 conv=notrunc";
    for (file, change, complaint) in [
        ("saved/*/host-0/rank-1/pages-2.img", overwrite, "does not match its checksum"),
        ("saved/*/host-0/memory", "truncate -s 9 $file", "has 9 bytes"),
        ("saved/*/state", overwrite, "is damaged"),
        ("saved/manifest.json", "truncate -s 40 $file", "is damaged"),
        ("saved/manifest.json", "sed -i '/version/s/1/7/' $file", "is of version 7"),
        ("saved/manifest.json", "rm $file", "there is no checkpoint"),
        ("marathon", overwrite, "marathon has changed"),
        ("log.1", ": >$file", "log.1, which now has 0"),
    ] {
        let attempt = "ferry restart saved; status=$?; cp -p kept $file; exit $status";
        site.shell(&format!("file=$(ls {file}); cp -p $file kept; {change}; {attempt}")).fails_saying(&[complaint]);
    }

    site.shell("echo upgraded >>own/bin/ferry && rm -r own/lib/ferry/mpich/*").succeeds();
    let job = site.start("own/bin/ferry restart saved");
    site.await_rounds();
    site.checkpoint("saved --stop").succeeds();
    site.await_end(job).fails(STOPPED, &[]);
    site.finish(site.start("own/bin/ferry restart saved"), 2);
}

#[test]
fn jobs_that_cannot_be_saved_are_refused_and_go_on() {
    let site = Site::with_marathon(Abi::Standard);
    let job = site.start("mpirun -n 1 sh -c 'touch started; exec sleep 1000'");
    eventually("the job had started", || site.path("started").exists());
    site.checkpoint("saved").fails_saying(&["has yet to call MPI_Init"]);
    site.kill(job);

    site.shell(&format!("chmod 755 . && cp '{}/bin/ferry' $FERRY_CRIU .", prefix().display())).succeeds();
    let unprivileged = "setpriv --reuid nobody env HOME=/ ./ferry run --mca criu ./criu";
    site.shell(&format!("{unprivileged} --checkpoint-dir saved --checkpoint-every 1h true"))
        .fails_saying(&["cap_checkpoint_restore"]);
}

#[cfg(feature = "all")]
#[test]
fn lammps_ends_with_the_same_figures() {
    use std::thread::sleep;
    use std::time::Duration;

    /// Each line of figures in the log.
    fn figures(log: &str) -> Vec<&str> {
        let is_figures = |line: &&str| line.split_whitespace().map_while(|word| word.parse::<f64>().ok()).count() == 6;
        log.lines().filter(is_figures).collect()
    }

    let site = Site { cluster: Cluster::with_ssh() };
    let input = "sed 's/^run.*/thermo_modify flush yes format float %.15g\\nrun ${steps}/' /usr/share/lammps/examples/melt/in.melt";
    site.shell(&format!("{input} >in.melt; touch out")).succeeds();
    // The time limit applies to each line, since the whole takes long on a busy machine.
    let run_out = |job: Running, steps: usize| {
        for line in 0..=steps / 50 {
            eventually("LAMMPS went on", || figures(&site.read("out")).len() > line);
        }
        job.wait().succeeds();
    };
    run_out(site.start("mpirun -n 4 lmp -in in.melt -var steps 12000 -log undisturbed"), 12000);
    let undisturbed = site.read("undisturbed");
    assert_eq!(figures(&undisturbed).len(), 241);

    let mut seed = 1_u64;
    let mut pause = || {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        sleep(Duration::from_millis((seed >> 33) % 250));
    };
    for (placement, checkpoints, steps) in [("-n 4", 20, 12000), ("--host h1:2,h2:1,h3:1", 5, 3000)] {
        site.shell("rm -rf saved out log.*").succeeds();
        let mut job = site.start(&format!("mpirun {placement} lmp -in in.melt -var steps {steps}"));
        for _ in 0..checkpoints {
            site.await_rounds();
            pause();
            site.checkpoint("saved").succeeds();
            pause();
            site.kill(job);
            job = site.start("ferry restart saved");
        }
        run_out(job, steps);
        let expected = &figures(&undisturbed)[..=steps / 50];
        assert_eq!(figures(&site.read("log.lammps")), expected);
        assert_eq!(figures(&site.read("out")), expected);
    }
}

/// Where one job at a time runs. It leaves the id of its launcher in `pid`, and appends its output to `out`.
pub struct Site {
    cluster: Cluster,
}

impl Site {
    pub fn with_marathon(abi: Abi) -> Self {
        Self::with_marathon_in(Cluster::with_ssh(), abi)
    }

    fn with_marathon_in(cluster: Cluster, abi: Abi) -> Self {
        let site = Self { cluster };
        fs::copy(build("marathon", abi), site.path("marathon")).unwrap();
        site
    }

    pub fn start(&self, command: &str) -> Running {
        self.in_background(&format!("echo $$ >pid; exec {command} >>out"))
    }

    pub fn checkpoint(&self, arguments: &str) -> Outcome {
        self.shell(&format!("ferry checkpoint $(cat pid) {arguments}"))
    }

    /// Waits until the job has printed more. After a restart its output first shrinks.
    pub fn await_rounds(&self) {
        let mut shortest = u64::MAX;
        eventually("the job went on", || {
            let length = self.path("out").metadata().map_or(0, |out| out.len());
            shortest = shortest.min(length);
            length > shortest + 20
        });
    }

    fn kill(&self, job: Running) {
        self.shell("kill -KILL $(cat pid)").succeeds();
        drop(self.await_end(job));
    }

    pub fn await_end(&self, job: Running) -> Outcome {
        let outcome = job.wait();
        self.cluster.await_end_of("ferry|marathon|lmp");
        outcome
    }

    /// Lets `marathon` end, checks that every file has every round once, and returns the launcher's remarks.
    pub fn finish(&self, job: Running, ranks: usize) -> String {
        fs::write(self.path("finish"), "").unwrap();
        let remarks = self.await_end(job).fails(0, &[]).stderr;
        let rounds = 0..self.read("out").lines().count() as u64;
        let expected: String = rounds.clone().map(|round| format!("{round}\n")).collect();
        for name in (0..ranks).map(|rank| format!("log.{rank}")).chain(["out".into()]) {
            assert!(self.read(&name) == expected, "{name} does not count to {}", rounds.end);
        }
        let shared: Vec<u8> = rounds.flat_map(|round| round.to_ne_bytes().repeat(ranks)).collect();
        assert!(fs::read(self.path("shared")).unwrap() == shared);
        remarks
    }

    pub fn shell(&self, script: &str) -> Outcome {
        self.in_background(script).wait()
    }

    /// CRIU needs the leader of the session to be inside the cluster.
    fn in_background(&self, script: &str) -> Running {
        self.cluster.command("setsid").shell(script).env("PATH", path_with(prefix())).start()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.cluster.directory().join(name)
    }
}
