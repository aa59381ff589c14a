//! Every run-time parameter of Ferry, declared once.
//!
//! A line in the table below gives a typed field of [`Params`] and an entry of [`REGISTRY`], from which come
//! `--mca`, the variables, the parameter files, `ferry info`, the manual and MPI_T's control variables.

mod build_options;
pub mod copies;
mod load;
mod registry;
pub mod text;
mod value;

pub use build_options::{DIAGNOSES, FastPath, IS_INSTRUMENTED};
pub use load::{Error, Loaded, Setting, Source};
pub use registry::Parameter;
pub use value::{
    AlgorithmFamily, Answer, Buffering, CheckKind, DebuggerWait, InitialHandler, Redirection, ReductionOrder,
    TransportChoice, Value,
};

registry::parameters! {
    /// The transports to use (`shm`, `tcp`, `ofi`, `ucx`), or after `^` the ones to avoid.
    btl: TransportChoice = TransportChoice::default();
    /// Open MPI's messaging layer. Any choice but `ob1`, such as `ucx` or `cm`, allows every transport, whatever `btl` says.
    pml: String = String::new();
    /// Open MPI's matching driver. Naming one, such as `ofi`, stands for `pml = cm`.
    mtl: String = String::new();
    /// The only interfaces or subnets (`eth0,10.1.0.0/16`) that TCP may use, and the only adapters (`mlx5_0`) that a fabric may.
    btl_tcp_if_include: Vec<String> = Vec::new(), also "oob_tcp_if_include";
    /// Interfaces or subnets that TCP must not use.
    btl_tcp_if_exclude: Vec<String> = Vec::new(), also "oob_tcp_if_exclude";
    /// The lowest port that a rank may listen on; 0 leaves the choice to the kernel.
    btl_tcp_port_min: u16 = 0, also "btl_tcp_port_min_v4", "btl_tcp_port_min_v6";
    /// How many ports, from the lowest, a rank may try.
    btl_tcp_port_range: u16 = u16::MAX, also "btl_tcp_port_range_v4", "btl_tcp_port_range_v6";

    /// Whether each lane of a threaded rank has a network endpoint of its own; `auto` says so if the rank has several CPUs.
    network_lanes: Answer = Answer::Auto;
    /// Whether each rank says which transports and which adapter it uses, as with `mpirun -v`.
    report_transports: bool = false;

    /// The bytes that a rank keeps of messages that no receive has matched; past this, senders wait.
    unexpected_limit: usize = 512 << 20;
    /// Whether the kernel may copy large messages straight between the ranks of a host.
    single_copy: bool = true;
    /// The smallest message, in bytes, that the kernel copies.
    single_copy_min: usize = 64 << 10;
    /// Whether the other ranks of a host map what `MPI_Alloc_mem` returns, and so copy it once and without the kernel.
    shared_alloc_mem: bool = true;
    /// Whether a long message between two GPU buffers of one host is copied straight, by IPC, and not through the host's memory.
    gpu_ipc: bool = false;
    /// The most bytes of other ranks' GPU allocations that a rank keeps mapped. They stay allocated while they are.
    gpu_ipc_cache: usize = 1 << 30;
    /// Whether the adapter reads and writes long messages in GPU buffers itself, where UCX or libfabric can have it do so.
    gpu_direct: bool = false;

    /// For tests of Ferry itself, in a build made with `--quick`: the fast paths to do without, or `all`.
    fast_paths_off: Vec<String> = Vec::new();

    /// Whether ranks wait and choose algorithms as if they outnumbered their host's CPUs; `auto` counts the real ones.
    oversubscribed: Answer = Answer::Auto;
    /// The topology that each host pretends to have, such as `package:2 numa:2 l3:2 core:4 pu:2`; no rank is really bound.
    synthetic_topology: String = String::new();
    /// The CPUs of that topology that a process pretends to be bound to; by default all. `mpirun` sets it for each rank.
    synthetic_cpus: String = String::new();

    /// The family of algorithms that collectives use: `auto`, `direct`, `tree` or `pipeline`.
    coll_algorithm: AlgorithmFamily = AlgorithmFamily::Auto;
    /// With `ranks`, a reduction gives the same bits wherever the ranks run, and is slower across hosts and sockets.
    reduction_order: ReductionOrder = ReductionOrder::Placement;

    /// Whether the topology constructors obey `reorder`. Turn it off for a program that asks for a new order and uses the old.
    topo_reorder: bool = true;

    /// Whether one-sided calls always travel as messages, even where memory is shared.
    rma_messages: bool = false;
    /// The default of the window hint of this name, which has the adapter carry out atomic operations on 8-byte elements.
    acc_single_intrinsic: bool = false, also "osc_ucx_acc_single_intrinsic", "osc_rdma_acc_single_intrinsic";

    /// The error handler that the predefined communicators start with, and that applies where there are none.
    mpi_initial_errhandler: InitialHandler = InitialHandler::Fatal;
    /// The kinds of memory that the program asks MPI to support. It takes `mpi`, `system`, `cuda` and `rocm` whether asked or not.
    mpi_memory_alloc_kinds: String = String::new();

    /// Whether a job goes on when a rank dies, as with `mpirun --with-ft ulfm`.
    mpi_ft_enable: bool = false;
    /// Whether `mpirun` ends a job that is certain to be deadlocked; if not, it only reports it.
    end_deadlock: bool = true;
    /// The seconds that all ranks may wait in vain before `mpirun` reports a deadlock that is not certain; 0 is never.
    hang_notice: u32 = 120;
    /// Whether a rank that crashes shows its stack. A signal that the program handles itself is left to it.
    backtrace: bool = true;
    /// Whether ranks wait for a debugger: at the `start`, in `MPI_Init`, or at an `error`, a crash or a deadlock.
    wait_for_debugger: DebuggerWait = DebuggerWait::Never;
    /// Whether to look for the program's mistakes, as with `mpirun --check`.
    check: bool = false;
    /// The kinds of mistake that it leaves out.
    check_ignore: Vec<CheckKind> = Vec::new();
    /// The libraries whose mistakes it leaves out, by the start of their files' names, with or without `lib`.
    check_ignore_libraries: Vec<String> = Vec::new();
    /// The kinds of mistake that are errors of their call, and not findings.
    check_errors: Vec<CheckKind> = Vec::new();
    /// The file that `mpirun` writes the job's profile to.
    profile: String = String::new();
    /// The file that `mpirun` writes the job's timeline to.
    trace: String = String::new();
    /// How many of each rank's calls the timeline holds.
    trace_limit: u32 = 1_000_000;
    /// Counts the traffic between ranks: 1 all together, 2 with the library's own messages apart.
    pml_monitoring_enable: u32 = 0;
    /// Where the counts go at `MPI_Finalize`: 0 nowhere, 1 standard output, 2 standard error, 3 files.
    pml_monitoring_enable_output: u32 = 0;
    /// How the names of those files start; they end in `.RANK.prof`.
    pml_monitoring_filename: String = String::new();

    /// The command that `mpirun` starts other hosts with; by default the batch system's own, else `ssh`.
    plm_rsh_agent: String = String::new(), also "plm_ssh_agent", "orte_rsh_agent";
    /// More arguments for that command.
    plm_rsh_args: String = String::new(), also "plm_ssh_args";
    /// More arguments for `srun`.
    plm_slurm_args: String = String::new();
    /// How many hosts each host starts; further hosts are started by those.
    routed_radix: u32 = 32;
    /// The seconds that a host may stay silent before it counts as dead. To start, it gets at least 30.
    host_timeout: u32 = 30;
    /// The seconds that `MPI_Comm_connect` waits for an accept; 0 is for ever.
    connect_timeout: u32 = 600;
    /// The seconds that ranks get between `SIGTERM` and `SIGKILL` when a job has failed or run out of time.
    kill_delay: u32 = 1, also "odls_base_sigkill_timeout";
    /// The seconds that ranks get to save their state after `mpirun` has passed on a signal that ends the job.
    signal_grace: u32 = 30;
    /// Whether a job succeeds, without a word, though a rank exits with 0 and has not called `MPI_Finalize`.
    allowed_exit_without_sync: bool = false, also "orte_allowed_exit_without_sync", "prte_allowed_exit_without_sync";
    /// Whether a rank that exits with another status than 0 ends the job at once; if not, the others may finish.
    abort_on_non_zero_status: bool = true,
        also "orte_abort_on_non_zero_status", "prte_abort_on_non_zero_status", "state_base_error_non_zero_exit";
    /// How C buffers standard output: 0 not at all, 1 or -1 by lines, 2 as it likes. With 2, Python and Fortran do too.
    stream_buffering: Buffering = Buffering::Default, also "ess_base_stream_buffering", "ompi_stream_buffering";
    /// The CRIU command, which saves and restores the processes of a checkpoint.
    criu: String = "criu".into();
    /// Whether each process is a job of its own, whatever launcher started it.
    singleton: bool = false;
    /// How `mpirun` makes programs load Ferry: `audit` also serves those that it cannot see, and `none` leaves them their own MPI.
    redirection: Redirection = Redirection::Auto;
    /// The libfabric to load.
    ofi_library: String = "libfabric.so.1".into();
    /// The UCX to load.
    ucx_library: String = "libucp.so.0".into();
    /// The client library through which ranks join a PMIx launcher.
    pmix_library: String = "libpmix.so.2".into();
}

impl Params {
    /// Whether Open MPI would carry messages without its BTLs. Its users then turn those off, to get the fast paths.
    fn bypasses_btl(&self) -> bool {
        let has_ob1 = |list: &str| list.split(',').any(|name| name.trim() == "ob1");
        match self.pml.strip_prefix('^') {
            Some(avoided) if has_ob1(avoided) => true,
            None if !self.pml.is_empty() => !has_ob1(&self.pml),
            _ => self.btl == TransportChoice::NONE || !(self.mtl.is_empty() || self.mtl.starts_with('^')),
        }
    }

    /// The ports that a rank may listen on; `0..=0` is any.
    pub fn tcp_ports(&self) -> std::ops::RangeInclusive<u16> {
        match self.btl_tcp_port_min {
            0 => 0..=0,
            lowest => lowest..=lowest.saturating_add(self.btl_tcp_port_range.saturating_sub(1)),
        }
    }
}
