project('which', 'c', 'cpp', 'fortran')

foreach language, extension : {'c': 'c', 'cpp': 'cc', 'fortran': 'f90'}
  # Older Mesons would first ask pkg-config for Open MPI.
  mpi = dependency('mpi', language: language, method: 'config-tool')
  executable('which-' + extension, 'which.' + extension, dependencies: mpi)
endforeach
