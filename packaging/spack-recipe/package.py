"""Ferry's recipe for Spack 1.0, for `packages/ferry/` in a repository. It builds the checkout that `spack develop` names."""

import os

from spack.package import (
    EnvironmentModifications, Executable, LibraryList, Prefix, Spec, depends_on, find_libraries, license, provides, variant,
    version,
)
from spack_repo.builtin.build_systems.generic import Package

WRAPPERS = {"mpicc": "mpicc", "mpicxx": "mpicxx", "mpifc": "mpifort", "mpif77": "mpif77"}
COMPILERS = {"FERRY_CC": "spack_cc", "FERRY_CXX": "spack_cxx", "FERRY_FC": "spack_fc"}


class Ferry(Package):  # type: ignore[misc]
    """An implementation of MPI 5.0 that also runs programs built for Open MPI or MPICH."""

    license("MIT OR Apache-2.0")
    version("0.1.0")
    variant("abi", default="standard", values=("standard", "openmpi", "mpich"), description="What dependents are built for")
    provides("mpi@:5.0", when="abi=standard")
    provides("mpi@:3.1", when="abi=openmpi")
    provides("mpi@:4.0", when="abi=mpich")
    depends_on("c", type="build")
    depends_on("rust@1.95:", type="build")

    @property
    def home(self) -> Prefix:
        abi = self.spec.variants["abi"].value
        return self.prefix if abi == "standard" else self.prefix.lib.ferry.join(abi)

    @property
    def libs(self) -> LibraryList:
        name = "libmpi_abi" if self.spec.satisfies("abi=standard") else "libmpi"
        return find_libraries(name, root=self.home.lib, recursive=False)

    def install(self, spec: Spec, prefix: Prefix) -> None:
        Executable("cargo")("xtask", "install", "--prefix", prefix)

    def setup_dependent_package(self, module: object, dependent_spec: Spec) -> None:
        for attribute, command in WRAPPERS.items():
            setattr(self.spec, attribute, os.path.join(self.home.bin, command))

    def setup_dependent_build_environment(self, env: EnvironmentModifications, dependent_spec: Spec) -> None:
        env.set("FERRY_ABI", self.spec.variants["abi"].value)
        module = dependent_spec.package.module
        for variable, compiler in COMPILERS.items():
            if hasattr(module, compiler):
                env.set(variable, getattr(module, compiler))

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        env.set("FERRY_ABI", self.spec.variants["abi"].value)
        for variable in ("MPICC", "MPICXX", "MPIF77", "MPIF90"):
            env.set(variable, os.path.join(self.home.bin, variable.lower()))
