//! Rust's calls on GPU memory. With an argument, the driver fails.

use std::ffi::CStr;

use ferry::op::Sum;

/// One of the functions of `for_others.c`, which is preloaded.
fn function<F: Copy>(name: &CStr) -> F {
    // SAFETY: each caller names the function's own type.
    unsafe { ferry_system::symbol(name) }.expect("the library is preloaded")
}

const LEN: usize = 100_000;

fn main() -> ferry::Result<()> {
    let world = ferry::init()?;
    let (rank, size) = (world.rank(), world.size());
    let mut values = Vec::from_iter(0..LEN as i32);
    let address = function::<extern "C" fn(*const i32, usize) -> u64>(c"device_array")(values.as_ptr(), 4 * LEN);
    // SAFETY: the array has that many values, and is never freed.
    let slice = unsafe { world.gpu_slice::<i32>(address, LEN) };
    if std::env::args().len() > 1 {
        function::<extern "C" fn()>(c"fail_once")();
    }
    world.all_reduce_in_place(slice, Sum)?;
    match rank {
        0 => world.send(&[-1, -2], 1, 0)?,
        1 => _ = world.receive(slice[5..7].as_chunks_mut::<2>().0, 0, 0)?,
        _ => {}
    }
    function::<extern "C" fn(*mut i32, u64, usize)>(c"fetch")(values.as_mut_ptr(), address, 4 * LEN);
    let expected = |at: usize| if rank == 1 && (5..7).contains(&at) { 4 - at as i32 } else { at as i32 * size as i32 };
    assert!(values.into_iter().eq((0..LEN).map(expected)));
    Ok(())
}
