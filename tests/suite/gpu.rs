//! GPU buffers, against the stand-in drivers in `programs/gpu/stand_in`. `bench/bundle` runs the same programs on a real one.

use std::path::PathBuf;
use std::sync::LazyLock;

use ferry_tests::{
    Abi, OFI, Run, TCP, UCX, build, check_with, mpirun, repository, rust_example, scratch, tool, wrapper,
};

use crate::providers::on;
use crate::strain::random;

const DIRECT: &str = "--mca gpu_direct 1";
const IPC: &str = "--mca gpu_ipc 1";

/// The flags that give the programs each driver.
static DRIVERS: LazyLock<[String; 2]> = LazyLock::new(|| {
    [("stand_in/cuda.c", "libcuda.so.1"), ("stand_in/hip.c", "libamdhip64.so.5")]
        .map(|(source, name)| format!("-x GPU_DRIVER={}", library(source, name).display()))
});

static FOR_OTHERS: LazyLock<PathBuf> = LazyLock::new(|| library("for_others.c", "libfor_others.so"));

fn sources() -> PathBuf {
    repository().join("tests/programs/gpu")
}

fn library(source: &str, name: &str) -> PathBuf {
    let headers = std::env::var_os("FERRY_TEST_CUDA_HEADERS").expect("`cargo xtask test` provides CUDA's headers");
    let library = repository().join("target").join(name);
    let compiler = Run::new("cc").words("-shared -fPIC -O1 -g -Wall -Werror -isystem").arg(headers).arg(source);
    compiler.arg("-o").arg(&library).directory(sources()).run().succeeds();
    library
}

#[test]
fn gpu_buffers_mix_into_random_programs_on_every_transport() {
    let [cuda, hip] = &*DRIVERS;
    for (seed, driver) in (300..).step_by(10).zip([cuda, hip]) {
        random(seed, 3, driver, 120, 1);
        random(seed + 1, 3, &format!("{driver} {IPC}"), 80, 1);
        random(seed + 2, 3, &format!("{driver} {TCP}"), 50, 1);
        random(seed + 3, 2, &format!("{driver} {IPC}"), 20, 3);
    }
    random(320, 3, &format!("{cuda} {OFI}"), 40, 1);
    random(321, 3, &format!("{hip} {UCX}"), 40, 1);
    random(322, 1, cuda, 60, 1);
    random(323, 5, &format!("{hip} --mca unexpected_limit 0 --mca coll_algorithm tree"), 40, 1);
}

#[test]
fn gpu_buffers_are_packed_written_and_strided_on_every_abi() {
    let [cuda, hip] = &*DRIVERS;
    check_with("gpu/buffers", Abi::Standard, 3, cuda);
    check_with("gpu/buffers", Abi::OpenMpi, 2, &format!("{hip} {IPC}"));
    check_with("gpu/buffers", Abi::Mpich, 3, &format!("{cuda} {TCP}"));
}

#[test]
fn gpu_buffers_are_left_alone_by_the_checks() {
    let job = mpirun(&DRIVERS[0]).words(IPC).words("--check -n 2").arg(build("gpu/ipc", Abi::Standard));
    job.run().succeeds();
}

#[test]
fn gpu_mappings_are_shared_fresh_and_few() {
    for driver in &*DRIVERS {
        check_with("gpu/ipc", Abi::Standard, 3, &format!("{driver} {IPC}"));
    }
}

#[test]
fn gpu_memory_goes_to_an_adapter_only_if_asked_for_and_taken() {
    let [cuda, hip] = &*DRIVERS;
    let job = |flags: String| mpirun(&flags).words("-n 3").arg(build("gpu/direct", Abi::Standard));
    for (seed, flags) in [(330, format!("{cuda} {}", on("efa"))), (331, format!("{hip} {}", on("cxi")))] {
        job(format!("{flags} {DIRECT}")).arg("direct").run().succeeds();
        random(seed, 3, &format!("{flags} {DIRECT}"), 30, 1);
        job(flags).run().succeeds();
    }
    for unable in [&on("strictest"), UCX] {
        job(format!("{cuda} {unable} {DIRECT}")).run().succeeds();
    }
}

#[test]
fn gpu_errors_reach_the_handler_in_the_drivers_words() {
    for (driver, function) in DRIVERS.iter().zip(["cuStreamSynchronize", "hipStreamSynchronize"]) {
        for (count, flags) in [("1", ""), ("2000000", "--mca gpu_ipc 0"), ("50000", TCP)] {
            let (program, directory) = (build("gpu/failure", Abi::Standard), scratch());
            let job = |handler| {
                mpirun(driver).words(flags).words("-n 5").arg(&program).args([count, handler]).directory(&directory)
            };
            job("return").run().succeeds();
            job("fatal").run().fails_saying(&["MPI_Recv failed", function, "uncorrectable ECC error", "failure.c"]);
        }
    }
}

#[test]
fn gpu_arrays_of_fortran_and_python() {
    let directory = scratch();
    let compiler = wrapper(Abi::Standard, "mpifort").arg(sources().join("sections.f90")).arg(&*FOR_OTHERS);
    compiler.directory(&directory).run().succeeds();
    for driver in &*DRIVERS {
        mpirun(driver).words("-n 3 ./a.out").directory(&directory).run().succeeds();
        mpirun(driver)
            .words("-n 3 /usr/bin/python3")
            .arg(sources().join("arrays.py"))
            .arg(&*FOR_OTHERS)
            .run()
            .succeeds();
    }
}

#[test]
fn gpu_slices_of_rust() {
    let preload = format!("-n 3 -x LD_PRELOAD={}", FOR_OTHERS.display());
    let job = || mpirun(&DRIVERS[0]).words(&preload).arg(rust_example("gpu_slices"));
    job().run().succeeds();
    job().arg("fail").run().fails_saying(&["Error: MPI_ERR_OTHER", "uncorrectable ECC error"]);
}

#[test]
fn gpu_support_is_announced_and_no_driver_is_loaded() {
    let directory = scratch();
    let compiler = wrapper(Abi::Standard, "mpicc").arg("-Werror").arg(sources().join("support.c"));
    compiler.directory(&directory).run().succeeds();
    LazyLock::force(&DRIVERS);
    mpirun("-n 1 ./a.out").env("LD_LIBRARY_PATH", repository().join("target")).directory(&directory).run().succeeds();
    let listing = tool("ompi_info").words("--parsable --all").run().succeeds();
    assert!(listing.contains("mpi_built_with_cuda_support:value:true"));
}
