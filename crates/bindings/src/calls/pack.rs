//! Packing into the user's own buffers. The packed form is the bare data, with no header.

use ferry_core::datatype::{Buffer, Datatype, external32};
use ferry_core::{Comm, Result, ensure, ensure_strict};

use crate::{Address, Checks, InOut};

pub fn pack(inbuf: Buffer, outbuf: Address, outsize: i64, position: InOut<i64>, _comm: &Comm) -> Result<()> {
    advance(outbuf, outsize, position, inbuf.len())?.copy_from(&inbuf);
    Ok(())
}

pub fn unpack(inbuf: Address, insize: i64, position: InOut<i64>, outbuf: Buffer, _comm: &Comm) -> Result<()> {
    // Programs unpack from a message that turns out to be empty, and expect that to do nothing.
    if insize != 0 || Checks.is_strict() {
        outbuf.copy_from(&advance(inbuf, insize, position, outbuf.len())?);
    }
    Ok(())
}

pub fn pack_size(incount: usize, datatype: &Datatype, _comm: &Comm) -> Result<usize> {
    datatype.packed_size(incount)
}

pub fn pack_external(
    datarep: &str,
    inbuf: Buffer,
    incount: usize,
    datatype: &Datatype,
    outbuf: Address,
    outsize: i64,
    position: InOut<i64>,
) -> Result<()> {
    let packed = advance(outbuf, outsize, position, pack_external_size(datarep, incount, datatype)?)?;
    let mut external = vec![0; packed.len()];
    external32::encode(datatype, incount, &inbuf.to_vec(), &mut external);
    packed.unpack(0, &external);
    Ok(())
}

pub fn unpack_external(
    datarep: &str,
    inbuf: Address,
    insize: i64,
    position: InOut<i64>,
    outbuf: Buffer,
    outcount: usize,
    datatype: &Datatype,
) -> Result<()> {
    let packed = advance(inbuf, insize, position, pack_external_size(datarep, outcount, datatype)?)?;
    let mut native = vec![0; outbuf.len()];
    external32::decode(datatype, outcount, &packed.to_vec(), &mut native);
    outbuf.unpack(0, &native);
    Ok(())
}

/// Whatever the name, the data is packed as external32.
pub fn pack_external_size(datarep: &str, incount: usize, datatype: &Datatype) -> Result<usize> {
    ensure_strict!(
        Checks,
        datarep == "external32",
        UnsupportedDatarep,
        "data can be packed as \"external32\", but not as {datarep:?}"
    );
    external32::size(datatype, incount)
}

/// The next `len` bytes of a packed buffer of `size`. The position moves past them.
fn advance(packed: Address, size: i64, position: InOut<i64>, len: usize) -> Result<Buffer> {
    let start = position.get()?;
    ensure!(start >= 0 && size >= 0, Arg, "the position is {start} and the size {size}; neither can be negative");
    let fits = len as i64 <= size - start || len == 0 && !Checks.is_strict();
    ensure!(fits, Truncate, "{len} bytes from position {start} do not fit in a buffer of {size}");
    ensure!(len == 0 || !packed.is_null(), Buffer, "the packed buffer is a null pointer");
    position.set(start + len as i64)?;
    // SAFETY: the user's buffer has `size` bytes.
    Ok(unsafe { Buffer::from_raw(packed.wrapping_add(start as usize), len) })
}
