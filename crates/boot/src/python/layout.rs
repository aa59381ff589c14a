//! Where each version of CPython keeps what a traceback needs, on a 64-bit machine.

use super::lines::LineFormat;

/// Offsets in bytes, named after CPython's fields.
#[derive(Clone, Copy)]
pub struct Layout {
    /// The pointers to follow from a thread's state to its innermost frame.
    pub current_frame: &'static [u64],
    pub previous: u64,
    pub code: u64,
    pub instruction: Instruction,
    /// That of the byte which is 3 or more in a frame that stands for C code.
    pub owner: Option<u64>,
    pub co_filename: u64,
    pub co_name: u64,
    pub co_firstlineno: u64,
    pub co_linetable: u64,
    pub line_format: LineFormat,
    /// Where the characters start in an ASCII string, and in any other.
    pub characters: [u64; 2],
}

#[derive(Clone, Copy)]
pub enum Instruction {
    /// An `int` that counts in so many bytes.
    Index { at: u64, unit: u64 },
    /// A pointer into the code object, whose instructions start at `first`.
    Pointer { at: u64, first: u64 },
}

const V3_8: Layout = Layout {
    current_frame: &[24],
    previous: 24,
    code: 32,
    instruction: Instruction::Index { at: 104, unit: 1 },
    owner: None,
    co_filename: 104,
    co_name: 112,
    co_firstlineno: 40,
    co_linetable: 120,
    line_format: LineFormat::Starts,
    characters: [48, 72],
};
const V3_10: Layout =
    Layout { instruction: Instruction::Index { at: 96, unit: 2 }, line_format: LineFormat::Spans, ..V3_8 };
const V3_11: Layout = Layout {
    current_frame: &[56, 8],
    previous: 48,
    instruction: Instruction::Pointer { at: 56, first: 184 },
    co_filename: 112,
    co_name: 120,
    co_firstlineno: 72,
    co_linetable: 136,
    line_format: LineFormat::Locations,
    ..V3_8
};
const V3_12: Layout = Layout {
    current_frame: &[56, 0],
    previous: 8,
    code: 0,
    instruction: Instruction::Pointer { at: 56, first: 192 },
    owner: Some(70),
    co_firstlineno: 68,
    characters: [40, 56],
    ..V3_11
};
const V3_13: Layout =
    Layout { current_frame: &[72], instruction: Instruction::Pointer { at: 56, first: 200 }, ..V3_12 };
const V3_14: Layout = Layout { instruction: Instruction::Pointer { at: 56, first: 208 }, owner: Some(74), ..V3_13 };

impl Layout {
    /// For Python 3 with this minor version, and with the global interpreter lock.
    pub fn of(minor: u8) -> Option<Self> {
        match minor {
            8 | 9 => Some(V3_8),
            10 => Some(V3_10),
            11 => Some(V3_11),
            12 => Some(V3_12),
            13 => Some(V3_13),
            14 | 15 => Some(V3_14),
            _ => None,
        }
    }
}
