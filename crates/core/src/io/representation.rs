//! Data representations: how values look in the file.

use std::sync::Arc;

use crate::datatype::{Buffer, Datatype, Family, Named, external32};
use crate::{Result, ensure};

#[derive(Clone)]
pub enum Representation {
    Native,
    /// The same as native: every host of a job has the same representation.
    Internal,
    External32,
    User(Arc<UserRepresentation>),
}

/// What `MPI_Register_datarep` was given. An absent conversion means that the bytes are the native ones.
pub struct UserRepresentation {
    pub name: String,
    pub read: Option<Box<Conversion>>,
    pub write: Option<Box<Conversion>>,
    pub extent: Box<dyn Fn(Named) -> Result<usize> + Send + Sync>,
}

/// Converts between the user's memory and the file's bytes. Its arguments are the memory, a number of basic elements
/// that fits in a C `int`, their bytes in the file, and how many elements of the memory come before them.
pub type Conversion = dyn Fn(&UserBuffer, usize, *mut u8, usize) -> Result<()> + Send + Sync;

/// The user's side of an access.
#[derive(Clone)]
pub struct UserBuffer {
    pub buffer: Buffer,
    pub count: usize,
    pub datatype: Datatype,
    /// The buffer's address and the datatype's handle as the user gave them, for a user's conversion.
    pub address: usize,
    pub datatype_handle: u32,
}

/// The most basic elements in one call of a user's conversion.
const CONVERSION_LIMIT: usize = i32::MAX as usize;

impl Representation {
    pub fn predefined(name: &str) -> Option<Self> {
        [Self::Native, Self::Internal, Self::External32].into_iter().find(|known| known.name() == name)
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Native => "native",
            Self::Internal => "internal",
            Self::External32 => "external32",
            Self::User(user) => &user.name,
        }
    }

    /// A committed type with the size, bounds and displacements that `datatype` has in the file.
    pub fn in_file(&self, datatype: &Datatype) -> Result<Datatype> {
        if self.is_native() {
            return Ok(datatype.clone());
        }
        let stored = datatype.rebuilt(|named| match (named.family(), named.members()) {
            (Family::Marker, _) => Ok(named.into()),
            (_, Some((value, index))) => Datatype::BYTE.contiguous((self.size(value)? + self.size(index)?) as i64),
            _ => Datatype::BYTE.contiguous(self.size(named)? as i64),
        })?;
        stored.commit();
        Ok(stored)
    }

    pub(super) fn is_native(&self) -> bool {
        matches!(self, Self::Native | Self::Internal)
    }

    /// Fills `stored` with the file's form of the memory.
    pub(super) fn encode(&self, memory: &UserBuffer, stored: &mut [u8]) -> Result<()> {
        match self {
            Self::User(user) => match &user.write {
                Some(conversion) => self.convert(conversion, memory, stored)?,
                None => memory.buffer.try_pack(0, self.unconverted(memory, stored)?)?,
            },
            _ => external32::encode(&memory.datatype, memory.count, &memory.buffer.to_vec()?, stored),
        }
        Ok(())
    }

    /// Stores the basic elements that lie wholly in the first `read` bytes of `stored`, and returns their packed size.
    pub(super) fn decode(&self, stored: &mut [u8], read: usize, memory: &UserBuffer) -> Result<usize> {
        let (elements, bytes) = self.whole_elements(memory, read, usize::MAX)?;
        let len = memory.datatype.size_of_elements(elements).expect("the memory holds these elements");
        match self {
            Self::User(user) => match &user.read {
                Some(conversion) => self.convert(conversion, memory, &mut stored[..bytes])?,
                None => memory.buffer.unpack(0, &self.unconverted(memory, stored)?[..len]),
            },
            _ => {
                let mut packed = vec![0; memory.buffer.len()];
                external32::decode(&memory.datatype, memory.count, stored, &mut packed);
                memory.buffer.unpack(0, &packed[..len]);
            }
        }
        Ok(len)
    }

    fn size(&self, basic: Named) -> Result<usize> {
        match self {
            Self::Native | Self::Internal => Ok(basic.size()),
            Self::External32 => Ok(basic.external_size()),
            Self::User(user) => (user.extent)(basic),
        }
    }

    fn convert(&self, conversion: &Conversion, memory: &UserBuffer, stored: &mut [u8]) -> Result<()> {
        let (mut converted, mut start) = (0, 0);
        while start < stored.len() {
            let (elements, end) = self.whole_elements(memory, stored.len(), converted + CONVERSION_LIMIT)?;
            conversion(memory, elements - converted, stored[start..].as_mut_ptr(), converted)?;
            (converted, start) = (elements, end);
        }
        Ok(())
    }

    fn unconverted<'a>(&self, memory: &UserBuffer, stored: &'a mut [u8]) -> Result<&'a mut [u8]> {
        let (name, native, len) = (self.name(), memory.buffer.len(), stored.len());
        ensure!(native == len, Conversion, "{name:?} has no function to turn {native} bytes into {len}");
        Ok(stored)
    }

    /// How many of the memory's basic elements, `most` at most, fit in `room` bytes of the file, and what they take.
    fn whole_elements(&self, memory: &UserBuffer, room: usize, most: usize) -> Result<(usize, usize)> {
        let (mut elements, mut bytes) = (0, 0);
        // The walk stops with `Err(None)` at the first element that does not fit.
        let walk = memory.datatype.signature(memory.count, |basic, count| {
            let size = self.size(basic)?;
            let fitting = (room - bytes).checked_div(size).unwrap_or(count).min(count).min(most - elements);
            (elements, bytes) = (elements + fitting, bytes + fitting * size);
            if fitting < count { Err(None) } else { Ok(()) }
        });
        walk.err().flatten().map_or(Ok((elements, bytes)), Err)
    }
}
