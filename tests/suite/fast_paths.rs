//! A fast path only saves time, so programs give the same results without it.

use ferry_params::FastPath;
use ferry_tests::{Abi, TCP, build, mpirun};

use crate::files::check_on_file;
use crate::strain::random;

#[test]
fn random_programs_agree_with_the_model_without_each() {
    for (seed, name) in (100..).zip(FastPath::NAMES) {
        random(seed, 3, &format!("--mca fast_paths_off {name}"), 60, 1 + seed % 2);
    }
}

#[test]
fn random_programs_agree_with_the_model_without_any() {
    random(200, 3, "--mca fast_paths_off all", 150, 1);
    random(201, 2, "--mca fast_paths_off all", 40, 3);
    random(202, 3, &format!("--mca fast_paths_off all {TCP}"), 100, 1);
}

#[test]
fn random_file_views_agree_with_the_model_without_any() {
    check_on_file("file_views", Abi::Standard, "--mca fast_paths_off all -n 3", "");
}

#[test]
fn an_unknown_name_is_refused() {
    let job = mpirun("-n 1 --mca fast_paths_off warp").arg(build("launch/census", Abi::Standard));
    job.run().fails_saying(&["there is no fast path warp", "inline_send"]);
}
