# rattler-build build --recipe packaging/conda --channel conda-forge
package:
  name: ferry-mpi
  version: 0.1.0

source:
  path: ../..

build:
  script:
    - export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=$CC CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=$CC
    - cargo xtask install --prefix "$PREFIX"
    # mpi4py's wheel looks for this in the environment, which serves a Python that mpirun did not start.
    - ln -s ferry/mpich/libmpi.so.12 "$PREFIX/lib/libmpi.so.12"
  dynamic_linking:
    # The libraries find each other by $ORIGIN already.
    binary_relocation: false

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ stdlib('c') }}
    - rust >=1.95
  # They have the same commands.
  run_constraints:
    - mpich <0a0
    - openmpi <0a0

tests:
  - script:
      - ferry doctor

about:
  summary: An implementation of MPI 5.0
  license: MIT OR Apache-2.0
  license_file: [LICENSE-MIT, LICENSE-APACHE]
