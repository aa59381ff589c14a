//! Jobs under a real Slurm and a real Grid Engine, and under mocks of the commands of PBS and LSF.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use ferry_tests::{Abi, Cluster, build, path_with, prefix, rust_example};

use crate::clusters::{census, ending};

#[test]
fn slurm_starts_jobs_by_srun_and_by_mpirun() {
    let cluster = Cluster::with_slurm();
    let srun = |flags: &str| cluster.command("srun").words("--nodes=2 --ntasks=3 --nodelist=h1,h2").words(flags);
    for plugin in ["--mpi=pmi2", "--mpi=pmix"] {
        assert_eq!(srun(plugin).arg(census()).run().succeeds(), "h1/2 h1/2 h2/1\n");
    }
    assert_eq!(srun("--mpi=pmi2 --distribution=cyclic").arg(census()).run().succeeds(), "h1/2 h2/1 h1/2\n");
    assert!(srun("--mpi=pmi2").arg(rust_example("particles")).run().succeeds().starts_with("1000 particles"));
    let aborted = srun("--mpi=pmi2").arg(ending()).words("abort 7").run();
    assert!(aborted.status != 0 && aborted.stderr.contains("MPI_Abort"), "{}", aborted.stderr);
    srun("--mpi=none").arg(census()).run().fails_saying(&["srun --mpi=pmi2"]);

    let allocated = cluster.command("salloc").words("--nodes=3 --ntasks-per-node=2").arg(prefix().join("bin/mpirun"));
    assert_eq!(allocated.arg(census()).run().succeeds(), "h1/2 h1/2 h2/2 h2/2 h3/2 h3/2\n");
}

#[test]
fn under_slurm_one_step_has_all_of_the_jobs_cpus_and_memory() {
    let cluster = Cluster::with_slurm();
    let allocate =
        || cluster.command("salloc").words("--nodes=3 --ntasks-per-node=2 --cpus-per-task=2 --mem-per-cpu=300");
    let describe = "test $PMI_RANK != 5 || { echo $SLURM_CPUS_PER_TASK; scontrol show step $SLURM_JOB_ID; }";
    // Sites and job scripts set these for the sake of `srun`.
    let job =
        allocate().words("env SLURM_EXACT=1 SRUN_CPUS_PER_TASK=2 SLURM_LABELIO=1").arg(prefix().join("bin/mpirun"));
    let step = job.shell(describe).run().succeeds();
    assert!(step.starts_with("2\n") && step.matches("StepId=").count() == 1, "{step}");
    assert!(step.contains("Nodes=3 CPUs=12") && step.contains("mem=3600M"), "{step}");
}

#[test]
fn under_slurm_each_rank_sees_all_of_the_jobs_gpus_on_its_host() {
    let cluster = Cluster::with_slurm();
    for (request, expected) in [
        ("--ntasks-per-node=3 --gpus-per-task=1", ["h1 0,1,2", "h2 0,1,2"]),
        ("--ntasks=8 --gpus=8", ["h1 0,1,2,3", "h2 0,1,2,3"]),
        ("--ntasks=8 --ntasks-per-gpu=1", ["h1 0,1,2,3", "h2 0,1,2,3"]),
        ("--ntasks=8 --gpus-per-node=2", ["h1 0,1", "h2 0,1"]),
        ("--ntasks=8 --gpus=0", ["h1 ", "h2 "]),
    ] {
        let job = cluster.command("salloc").words("--nodes=2 --nodelist=h1,h2").words(request);
        let job = job.arg(prefix().join("bin/mpirun")).shell("echo $(hostname) \"$CUDA_VISIBLE_DEVICES\"");
        let mut lines = job.run().sorted_lines();
        lines.dedup();
        assert_eq!(lines, expected, "{request}");
    }
}

#[test]
fn slurm_numbers_the_programs_of_one_job() {
    let (cluster, program) = (Cluster::with_slurm(), build("launch/appnum", Abi::Standard));
    fs::write(cluster.directory().join("programs"), format!("0 {0}\n1-2 {0} other %t\n", program.display())).unwrap();
    for plugin in ["--mpi=pmi2", "--mpi=pmix"] {
        let job = cluster.command("srun").words("--nodes=2 --ntasks=3 --multi-prog").args([plugin, "programs"]);
        assert_eq!(job.run().sorted_lines(), ["0 0", "1 1", "2 1"], "{plugin}");
    }
}

#[test]
fn grid_engine_starts_the_ranks_within_its_job_and_its_limits() {
    let cluster = Cluster::with_grid_engine();
    let [mpirun, census] = [prefix().join("bin/mpirun"), census()].map(|path| path.display().to_string());
    let script = format!("{mpirun} {census} && {mpirun} sh -c 'echo $JOB_ID $(ulimit -v)'");
    fs::write(cluster.directory().join("job"), script).unwrap();
    let submit = cluster.command("qsub").words("-sync y -cwd -S /bin/sh -j y -o out -pe mpi 6 -l h_vmem=8G job");
    let outcome = submit.run();
    let printed = fs::read_to_string(cluster.directory().join("out")).unwrap_or_default();
    let mut lines = printed.lines();
    let census = lines.next().unwrap_or_default();
    assert!(["h1/2", "h2/2", "h3/2"].iter().all(|host| census.matches(host).count() == 2), "{printed}");
    // A host's ranks share the memory of its two slots.
    assert_eq!(Vec::from_iter(lines), [&*format!("1 {}", 16 << 20); 6]);
    outcome.succeeds();
}

#[test]
fn pbs_and_lsf_start_the_ranks_by_their_own_commands() {
    let cluster = Cluster::with_ssh();
    let write = |name: &str, text: &str| {
        fs::write(cluster.directory().join(name), text).unwrap();
        fs::set_permissions(cluster.directory().join(name), PermissionsExt::from_mode(0o755)).unwrap();
    };
    // The first takes a command's words as they are and carries no stream. The second hands them to a shell.
    write(
        "pbs_tmrsh",
        "#!/bin/bash\necho $1 >>pbs.log; host=$1; shift; exec ssh $host \"${@@Q}\" </dev/null &>/dev/null",
    );
    write("blaunch", "#!/bin/sh\necho $1 >>lsf.log; exec ssh \"$@\"");
    write("nodes", "h2\nh2\nh1\n");
    let path = format!("{}:{}", cluster.directory().display(), path_with(prefix()));
    for (log, job) in [
        ("pbs.log", cluster.mpirun("").env("PBS_NODEFILE", "nodes").env("PBS_JOBID", "7.head")),
        ("lsf.log", cluster.mpirun("").env("LSB_MCPU_HOSTS", "h2 2 h1 1").env("LSB_JOBID", "7")),
    ] {
        let job = job.env("PATH", &path).env("HOME", cluster.directory()).arg(census());
        assert_eq!(job.run().succeeds(), "h2/2 h2/2 h1/1\n");
        assert_eq!(cluster.command("sort").arg(log).run().succeeds(), "h1\nh2\n");
    }
}
