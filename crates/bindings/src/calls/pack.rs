//! Packing into the user's own buffers. The packed form is the bare data, with no header.

use ferry_core::datatype::{Buffer, Datatype, external32};
use ferry_core::io::UserBuffer;
use ferry_core::{Comm, Result, ensure, ensure_strict, error};

use crate::{Address, Checks, InOut};

type PackPosition = InOut<i64>;

pub fn pack(inbuf: Buffer, outbuf: Address, outsize: i64, position: PackPosition, _comm: &Comm) -> Result<()> {
    advance(outbuf, outsize, position, inbuf.len())?.try_copy_from(&inbuf)
}

pub fn unpack(inbuf: Address, insize: i64, position: PackPosition, outbuf: Buffer, _comm: &Comm) -> Result<()> {
    // Programs unpack from a message that turns out to be empty, and expect that to do nothing.
    let unpacked = advance(inbuf, insize, position, outbuf.len()).and_then(|packed| outbuf.try_copy_from(&packed));
    if insize == 0 { Checks.or(unpacked, ()) } else { unpacked }
}

pub fn pack_size(incount: usize, datatype: &Datatype, _comm: &Comm) -> Result<usize> {
    datatype.packed_size(incount)
}

pub fn pack_external(
    datarep: &str,
    inbuf: UserBuffer,
    outbuf: Address,
    size: i64,
    position: PackPosition,
) -> Result<()> {
    let packed = advance(outbuf, size, position, pack_external_size(datarep, inbuf.count, &inbuf.datatype)?)?;
    let mut external = vec![0; packed.len()];
    external32::encode(&inbuf.datatype, inbuf.count, &inbuf.buffer.to_vec()?, &mut external);
    packed.unpack(0, &external);
    Ok(())
}

pub fn unpack_external(
    datarep: &str,
    inbuf: Address,
    size: i64,
    position: PackPosition,
    outbuf: UserBuffer,
) -> Result<()> {
    let packed = advance(inbuf, size, position, pack_external_size(datarep, outbuf.count, &outbuf.datatype)?)?;
    let mut native = vec![0; outbuf.buffer.len()];
    external32::decode(&outbuf.datatype, outbuf.count, &packed.to_vec()?, &mut native);
    outbuf.buffer.unpack(0, &native);
    Ok(())
}

/// Whatever the name, the data is packed as external32.
pub fn pack_external_size(datarep: &str, incount: usize, datatype: &Datatype) -> Result<usize> {
    let is_known = datarep == "external32";
    ensure_strict!(
        Checks,
        is_known,
        UnsupportedDatarep,
        "data can be packed as \"external32\", but not as {datarep:?}"
    );
    external32::size(datatype, incount)
}

/// The next `len` bytes of a packed buffer of `size`. The position moves past them.
fn advance(packed: Address, size: i64, position: PackPosition, len: usize) -> Result<Buffer> {
    let start = position.get()?;
    ensure!(start >= 0 && size >= 0, Arg, "the position is {start} and the size {size}; neither can be negative");
    if len as i64 > size - start {
        let mistake = || error!(Truncate, "{len} bytes from position {start} do not fit in a buffer of {size}");
        if len == 0 { Checks.tolerate(mistake) } else { Err(mistake()) }?;
    }
    ensure!(len == 0 || !packed.is_null(), Buffer, "the packed buffer is a null pointer");
    position.set(start + len as i64)?;
    // SAFETY: the user's buffer has `size` bytes.
    Ok(unsafe { Buffer::from_raw(packed.wrapping_add(start as usize), len) }.located())
}
