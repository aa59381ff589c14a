#!/usr/bin/env python3
"""Packs an installed Ferry as a wheel. It is a PEP 517 backend for pip, and a command:

    ferry_wheel.py PREFIX DIRECTORY VERSION ARCHITECTURE GLIBC
"""

from __future__ import annotations

import base64
import hashlib
import os
import platform
import shutil
import stat
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Iterator

# The linker or the loader needs to see the symbols in these.
LINKED = ("libmpi_abi.so", "libmpi.so", "libmpichfort.so", "libmpi_ilp64.so", "ferry-as-libmpi_ilp64.so.4")

METADATA = """\
Metadata-Version: 2.1
Name: ferry-mpi
Version: {version}
Summary: An implementation of MPI 5.0
License: MIT OR Apache-2.0
"""

WHEEL = """\
Wheel-Version: 1.0
Generator: ferry_wheel
Root-Is-Purelib: false
Tag: {tag}
"""


def build_wheel(
    wheel_directory: str, config_settings: dict[str, str] | None = None, metadata_directory: str | None = None
) -> str:
    """Builds Ferry. `--config-settings profile=dev` makes that quick, with little optimisation."""
    if shutil.which("cargo") is None:
        sys.exit("Building Ferry needs Rust, and cargo is not in PATH; see https://rustup.rs")
    quick = ["--quick"] if (config_settings or {}).get("profile") == "dev" else []
    with tempfile.TemporaryDirectory() as prefix:
        subprocess.run(["cargo", "xtask", "install", "--prefix", prefix, *quick], check=True)
        version = subprocess.check_output([f"{prefix}/bin/ferry", "--version"], text=True).split()[-1]
        return pack(Path(prefix), Path(wheel_directory), version, platform.machine(), platform.libc_ver()[1]).name


def pack(prefix: Path, directory: Path, version: str, architecture: str, glibc: str) -> Path:
    name, tag = f"ferry_mpi-{version}", f"py3-none-manylinux_{glibc.replace('.', '_')}_{architecture}"
    files = [(f"{name}.data/{path}", content, mode) for path, content, mode in contents(prefix)]
    files.append((f"{name}.dist-info/METADATA", METADATA.format(version=version).encode(), 0o644))
    files.append((f"{name}.dist-info/WHEEL", WHEEL.format(tag=tag).encode(), 0o644))
    record = "".join(f"{path},sha256={digest(content)},{len(content)}\n" for path, content, _ in files)
    files.append((f"{name}.dist-info/RECORD", f"{record}{name}.dist-info/RECORD,,\n".encode(), 0o644))

    wheel = directory / f"{name}-{tag}.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, content, mode in files:
            entry = zipfile.ZipInfo(path)
            entry.external_attr = (stat.S_IFREG | mode) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return wheel


def contents(prefix: Path) -> Iterator[tuple[str, bytes, int]]:
    """Each file's path, bytes and mode. A wheel cannot hold symbolic links."""
    for file in sorted(file for file in prefix.rglob("*") if file.is_file()):
        path, mode = file.relative_to(prefix), stat.S_IMODE(file.stat().st_mode)
        if path.parts[0] == "bin":
            yield f"scripts/{file.name}", file.read_bytes(), mode
        elif file.is_symlink() and file.name not in LINKED:
            yield f"data/{path}", forwarder(file.parent, file.resolve()), mode
        else:
            yield f"data/{path}", file.read_bytes(), mode
    # mpi4py looks here first, which serves a Python that mpirun did not start.
    yield "data/lib/libmpi.so", forwarder(prefix / "lib", prefix / "lib/ferry/mpich/libmpi.so.12"), 0o755


def forwarder(directory: Path, library: Path) -> bytes:
    """An empty library for `directory` that needs the real one. A copy would put a second MPI in the process."""
    route = os.path.relpath(library.parent.resolve(), directory.resolve())
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "forwarder.so")
        flags = ["-shared", "-nostdlib", f"-Wl,--no-as-needed,--disable-new-dtags,-rpath,$ORIGIN/{route}"]
        subprocess.run([os.environ.get("CC", "cc"), *flags, library, "-o", output], check=True)
        return output.read_bytes()


def digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()


if __name__ == "__main__":
    print(pack(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:]))
