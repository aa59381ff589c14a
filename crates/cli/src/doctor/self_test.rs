//! A short MPI program, which calls the installed library as any other does.

use std::ffi::c_void;
use std::process::ExitCode;
use std::ptr;
use std::time::Instant;

use anyhow::{Result, ensure};
use ferry_api::Api;
use libloading::Library;

use crate::prefix::install_prefix;

const SHORT: (usize, u32) = (8, 200);
const LONG: (usize, u32) = (4 << 20, 8);

type Handle = usize;
type Sendrecv =
    unsafe extern "C" fn(*const u8, i32, Handle, i32, i32, *mut u8, i32, Handle, i32, i32, Handle, *mut c_void) -> i32;
type Allreduce = unsafe extern "C" fn(*const i32, *mut i32, i32, Handle, Handle, Handle) -> i32;
type Query = unsafe extern "C" fn(Handle, *mut i32) -> i32;

/// Each rank exchanges data with one that is half the job away, and so on another host if there is one. An error of MPI's ends the job.
pub fn self_test() -> Result<ExitCode> {
    let handles = Vec::from_iter(Api::load().handles.into_iter().flat_map(|kind| kind.handles));
    let [world, byte, int, sum] = ["MPI_COMM_WORLD", "MPI_BYTE", "MPI_INT", "MPI_SUM"]
        .map(|name| handles.iter().find(|handle| handle.name == name).expect("the table has it").standard as Handle);
    // SAFETY: these are the procedures' types in the standard ABI, and each buffer has the length that is passed with it.
    unsafe {
        let mpi = Library::new(install_prefix()?.join("lib/libmpi_abi.so.1"))?;
        mpi.get::<unsafe extern "C" fn(usize, usize) -> i32>(b"MPI_Init")?(0, 0);
        let (mut rank, mut size, mut counted) = (0, 0, 0);
        mpi.get::<Query>(b"MPI_Comm_rank")?(world, &mut rank);
        mpi.get::<Query>(b"MPI_Comm_size")?(world, &mut size);
        mpi.get::<Allreduce>(b"MPI_Allreduce")?(&1, &mut counted, 1, int, sum, world);
        ensure!(counted == size, "an allreduce has counted {counted} of {size} ranks");

        let (sendrecv, to, from) =
            (mpi.get::<Sendrecv>(b"MPI_Sendrecv")?, (rank + size / 2) % size, (rank + size - size / 2) % size);
        let data_of = |rank: i32, len| Vec::from_iter((0..len).map(|at| (at % 251 + rank as usize) as u8));
        let [short, long] = [SHORT, LONG].map(|(len, rounds)| {
            let (sent, mut received, count) = (data_of(rank, len), vec![0; len], len as i32);
            let times = (0..rounds).map(|_| {
                let start = Instant::now();
                sendrecv(
                    sent.as_ptr(),
                    count,
                    byte,
                    to,
                    0,
                    received.as_mut_ptr(),
                    count,
                    byte,
                    from,
                    0,
                    world,
                    ptr::null_mut(),
                );
                start.elapsed()
            });
            let best = times.min().unwrap_or_default().as_secs_f64();
            ensure!(received == data_of(from, len), "the {len} bytes from rank {from} to rank {rank} are wrong");
            Ok(best)
        });
        let (microseconds, rate) = (short? * 1e6, LONG.0 as f64 / long? / 1e9);
        if rank == 0 {
            println!(
                "{size} ranks exchange a short message in {microseconds:.1} µs at best, and long ones at {rate:.1} GB/s"
            );
        }
        mpi.get::<unsafe extern "C" fn() -> i32>(b"MPI_Finalize")?();
    }
    Ok(ExitCode::SUCCESS)
}
