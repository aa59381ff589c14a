//! Feeds a parser damaged copies of good input. It may refuse them, but not panic, dawdle or hoard memory.
//!
//! `FUZZ_CASES` sets how many, and `FUZZ_SEED` which: `FUZZ_CASES=1000000 FUZZ_SEED=7 cargo xtask test fuzz`.

mod damage;
mod memory;

use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fs, thread};

use rustix::time::{ClockId, clock_gettime};

const MOST_BYTES: usize = 128 << 20;
/// Of the processor's time, which the machine's load does not change.
const MOST_TIME: Duration = Duration::from_secs(2);
const HUNG: Duration = Duration::from_secs(120);

/// `accepts` says whether it could read its input, as it must each of the samples.
pub fn fuzz(samples: &[impl AsRef<[u8]>], accepts: impl Fn(&[u8]) -> bool + Send + 'static) {
    let samples: Vec<_> = samples.iter().map(|sample| sample.as_ref().to_vec()).collect();
    samples.iter().for_each(|sample| assert!(accepts(sample), "refused: {}", sample.escape_ascii()));
    let (cases, mut dice) = (setting("FUZZ_CASES", 1500), fastrand::Rng::with_seed(setting("FUZZ_SEED", 0)));
    let (announce, announced) = mpsc::channel();
    thread::spawn(move || {
        for _ in 0..cases {
            let input = damage::one_of(&samples, &mut dice);
            announce.send(Some(input.clone())).unwrap();
            let start = processor_time();
            let (bytes, time) = (memory::peak_of(|| accepts(&input)), processor_time() - start);
            assert!(bytes <= MOST_BYTES && time <= MOST_TIME, "it took {bytes} bytes and {time:?}");
        }
        announce.send(None).unwrap();
    });
    let mut latest = Vec::new();
    while let Some(input) = announced.recv_timeout(HUNG).unwrap_or_else(|_| panic!("on {}", latest.escape_ascii())) {
        latest = input;
    }
}

/// The same for a parser of files.
pub fn fuzz_file(samples: &[impl AsRef<[u8]>], accepts: impl Fn(&Path) -> bool + Send + 'static) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fuzz(samples, move |bytes| {
        fs::write(&file, bytes).unwrap();
        accepts(file.path())
    });
}

fn setting(variable: &str, default: u64) -> u64 {
    env::var(variable).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{variable} is no number")))
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}
