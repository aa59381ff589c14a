# Starts mpirun as a parallel debugger does, and has another gdb show the stack of each rank.
starti
set language c
set variable MPIR_being_debugged = 1
break MPIR_Breakpoint
continue
set $rank = 0
while $rank < MPIR_proctable_size
  set $process = MPIR_proctable[$rank]
  printf "rank %d is on %s, and runs %s\n", $rank, $process.host_name, $process.executable_name
  eval "shell gdb -batch -nx -p %d -ex bt", $process.pid
  set $rank = $rank + 1
end
continue
