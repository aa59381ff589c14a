//! Reading and changing a status.

use ferry_core::datatype::Datatype;
use ferry_core::{Result, error};

use crate::convert::RawStatus;
use crate::{Checks, Lazy};

pub fn get_count(status: RawStatus, datatype: &Datatype) -> Result<Option<usize>> {
    Ok(datatype.count_in(status.hidden().0 as usize))
}

pub fn get_elements(status: RawStatus, datatype: &Datatype) -> Result<Option<usize>> {
    Ok(datatype.elements_in(status.hidden().0 as usize))
}

pub fn status_set_elements(status: Lazy<RawStatus>, datatype: &Datatype, count: usize) -> Result<()> {
    let Some(status) = Checks.or(status.get().map(Some), None)? else { return Ok(()) };
    let bytes = datatype.size_of_elements(count);
    let bytes =
        bytes.ok_or_else(|| error!(Count, "{count} basic elements of {datatype} have no size that can be stored"))?;
    status.set_hidden(bytes as u64, status.hidden().1);
    Ok(())
}

pub fn test_cancelled(status: RawStatus) -> Result<bool> {
    Ok(status.hidden().1)
}

pub fn status_set_cancelled(status: RawStatus, flag: bool) -> Result<()> {
    status.set_hidden(status.hidden().0, flag);
    Ok(())
}

pub fn status_get_source(status: RawStatus) -> Result<i32> {
    Ok(status.source())
}

pub fn status_get_tag(status: RawStatus) -> Result<i32> {
    Ok(status.tag())
}

pub fn status_get_error(status: RawStatus) -> Result<i32> {
    Ok(status.error())
}

pub fn status_set_source(status: RawStatus, source: i32) -> Result<()> {
    status.set_source(source);
    Ok(())
}

pub fn status_set_tag(status: RawStatus, tag: i32) -> Result<()> {
    status.set_tag(tag);
    Ok(())
}

pub fn status_set_error(status: RawStatus, err: i32) -> Result<()> {
    status.set_error(err);
    Ok(())
}
