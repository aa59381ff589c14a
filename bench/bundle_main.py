"""Compares Ferry with its peers on this machine. It unpacks itself under $TMPDIR, and leaves nothing behind.

The arguments are compare's. `many` and `many-coll`, which has the cases of `coll`, run with one rank to a core against
peers that are bound and spin; `crowded` runs with four to a core. With no suite named, it runs `many`, `many-coll`,
`small`, `large` and `coll`, for two rounds.

With the arguments `gpu [DRIVER]` it runs the tests of GPU buffers instead, and times them against the driver's bare copies.
DRIVER is the library to load: libcuda.so.1 by default, or one such as libamdhip64.so.6.
"""

import os
import platform
import runpy
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

START_LIMIT_S = 30


def unpack(root: Path) -> None:
    archive = zipfile.ZipFile(Path(__file__).parent)
    with archive, tarfile.open(fileobj=archive.open("files.tar.xz"), mode="r|xz") as files:
        setattr(files, "extraction_filter", lambda member, _: member)  # newer Pythons warn without one
        files.extractall(root)


def count_cores() -> int:
    """The cores that this process may use, with SMT siblings as one, and no more than a container's quota."""
    def core_of(cpu: int) -> str:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return siblings.read_text() if siblings.exists() else str(cpu)

    cores = len({core_of(cpu) for cpu in os.sched_getaffinity(0)})
    limit = Path("/sys/fs/cgroup/cpu.max")
    quota, period = limit.read_text().split() if limit.exists() else ("max", "")
    return cores if quota == "max" else min(cores, int(quota) // int(period))


def try_each(compare: dict[str, Any], root: Path) -> None:
    """Prints each library's version. A peer that does not start is left out, since every case would wait for it."""
    setups = [compare["Setup"]("ours", "ours"), *compare["peer_setups"]("local")]
    for prefix in [root / "ferry", *sorted(root.glob("peers/*"))]:
        name = "ours" if prefix.name == "ferry" else prefix.name
        setup = next(setup for setup in setups if setup.mpi == name)
        output, succeeded = compare["launch"](setup, prefix, 2, [f"{root}/programs/mpibench.{name}"], START_LIMIT_S, quiet=False)
        if succeeded:
            print(" ".join(output.split()), flush=True)
        elif name == "ours":
            sys.exit("Ferry does not start")
        else:
            print(f"{output}# {name} does not start here, and is LEFT OUT", flush=True)
            shutil.rmtree(prefix)


def try_gpu(root: Path, driver: str = "libcuda.so.1") -> int:
    """Returns 1 if a test has failed."""
    ipc, tcp = "--mca gpu_ipc 1", "--mca btl tcp,self"
    jobs = [("-n 3", "buffers"), ("-n 3", "random 1 200"), (f"-n 3 {tcp}", "random 2 60"), (f"-n 3 {ipc}", "ipc"),
            (f"-n 3 {ipc}", "random 3 200"), (f"-n 2 {ipc}", "random 4 40 3"), ("-n 2", "gpu"), (f"-n 2 {ipc}", "gpu")]
    if find_spec("mpi4py") and (find_spec("cupy") or find_spec("torch")):
        jobs += [("-n 2", "frameworks"), (f"-n 2 {ipc}", "frameworks")]
    failures = 0
    for flags, command in jobs:
        name, *arguments = command.split()
        print(f"# {command} with {flags}", flush=True)
        mpirun = [f"{root}/ferry/bin/mpirun", "--timeout", "300", "-x", f"GPU_DRIVER={driver}", *flags.split()]
        program = [sys.executable, f"{root}/programs/{name}.py"] if name == "frameworks" else [f"{root}/programs/{name}.gpu"]
        failures += subprocess.run([*mpirun, *program, *arguments], check=False).returncode != 0
    print(f"# {failures} of {len(jobs)} have failed")
    return min(failures, 1)


def main(root: Path, arguments: list[str]) -> int:
    unpack(root)
    if not os.access(root / "ferry/bin/mpirun", os.X_OK):
        sys.exit(f"programs cannot run from {root.parent}; set TMPDIR to another folder")
    if arguments[:1] == ["gpu"]:
        os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), str(root / "lib")]))
        return try_gpu(root, *arguments[1:2])
    os.environ["LD_LIBRARY_PATH"] = str(root / "lib")
    os.environ.update({f"{part}_PREFIX": str(root / "peers/openmpi") for part in ("OPAL", "PMIX", "PRTE")})

    compare = runpy.run_path(str(root / "compare"))
    cores = count_cores()
    ranks = max(2, cores - cores % 2)  # mpibench pairs them up
    suites = compare["SUITES"]
    suites["many"] = replace(suites["many"], ranks=ranks, mode="local")
    suites["many-coll"] = replace(suites["coll"], ranks=ranks)
    suites["crowded"] = replace(suites["crowded"], ranks=4 * ranks)
    if suites.keys().isdisjoint(arguments):
        arguments = ["many", "many-coll", "small", "large", "coll", *arguments]

    if {"-h", "--help"}.isdisjoint(arguments):
        print(f"# {cores} cores, {os.cpu_count()} hardware threads online, {platform.platform()}")
        print(f"# Unless --ranks is given, many and many-coll have {ranks} ranks", flush=True)
        try_each(compare, root)
    else:
        print(__doc__)
    sys.argv[1:] = [f"--ours={root}/ferry", f"--peers={root}/peers", f"--programs={root}/programs", "--rounds=2", *arguments]
    return int(compare["main"]())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="ferry-bench.") as folder:
        sys.exit(main(Path(folder), sys.argv[1:]))
