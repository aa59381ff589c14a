//! The tables that give the line of each of a code object's instructions.

#[derive(Clone, Copy)]
pub enum LineFormat {
    /// Up to 3.9: pairs of steps, in bytes and in lines, to where the next line starts.
    Starts,
    /// In 3.10: pairs of a span's bytes and the step to its line.
    Spans,
    /// Since 3.11: entries of varying length, whose first bytes alone have the top bit set.
    Locations,
}

impl LineFormat {
    /// How many lines after the function's first the instruction at this byte is.
    pub fn line_of(self, table: &[u8], byte: u64) -> i64 {
        let pairs = table.as_chunks().0.iter().map(|&[bytes, lines]| (u64::from(bytes), i64::from(lines as i8)));
        match self {
            Self::Starts => {
                let mut start = 0;
                let reached = pairs.take_while(|(bytes, _)| {
                    start += bytes;
                    start <= byte
                });
                reached.map(|(_, lines)| lines).sum()
            }
            // The lowest step marks a span that has no line.
            Self::Spans => up_to(byte, pairs.map(|(bytes, lines)| (bytes, if lines == -128 { 0 } else { lines }))),
            Self::Locations => up_to(byte, table.chunk_by(|_, next| next & 0x80 == 0).map(location)),
        }
    }
}

/// Adds up the steps of the spans until the one that holds `byte`.
fn up_to(byte: u64, spans: impl Iterator<Item = (u64, i64)>) -> i64 {
    let (mut end, mut line) = (0, 0);
    for (bytes, step) in spans {
        (end, line) = (end + bytes, line + step);
        if end > byte {
            break;
        }
    }
    line
}

/// The bytes that an entry covers, and the step to its line.
fn location(entry: &[u8]) -> (u64, i64) {
    let step = match entry[0] >> 3 & 15 {
        form @ 10..=12 => i64::from(form - 10),
        13 | 14 => signed_varint(&entry[1..]),
        _ => 0,
    };
    (2 * u64::from(1 + (entry[0] & 7)), step)
}

/// Six bits a byte, lowest first, and the lowest of all is the sign.
fn signed_varint(bytes: &[u8]) -> i64 {
    let len = bytes.iter().take(6).position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
    let value = bytes[..len].iter().rev().fold(0, |value, byte| value << 6 | i64::from(byte & 0x3f));
    if value & 1 == 0 { value >> 1 } else { -(value >> 1) }
}
