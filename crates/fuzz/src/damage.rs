//! The ways in which input is damaged.

use fastrand::Rng;

/// Numbers at the edges of types and limits.
const NUMBERS: &str =
    "0 1 -1 255 65536 16777216 16777217 2147483648 4294967295 4294967296 18446744073709551615 1e308 nan";
const BYTES: &[u8] = b"\0\x7f\x80\xff\t\r\n \"#'(),-:=@[\\]^";

/// One of the samples, changed in up to four places.
pub fn one_of(samples: &[Vec<u8>], dice: &mut Rng) -> Vec<u8> {
    let mut input = dice.choice(samples).unwrap().clone();
    for _ in 0..dice.u8(1..=4) {
        let stretch = some_stretch(&input, dice);
        let (place, replacement) = match dice.u8(..8) {
            0 => (stretch, Vec::new()),
            1 => (stretch.start..input.len(), Vec::new()),
            2 => (stretch.start..stretch.start, input[stretch].repeat(dice.usize(1..40))),
            3 => {
                let other = dice.choice(samples).unwrap();
                (stretch, other[some_stretch(other, dice)].to_vec())
            }
            4 => (stretch.start..input.len().min(stretch.start + 1), vec![dice.u8(..)]),
            5 => (stretch.clone(), vec![*dice.choice(BYTES).unwrap(); stretch.len().clamp(1, 8)]),
            _ => {
                let numbers: Vec<_> = NUMBERS.split(' ').collect();
                (next_number(&input, stretch.start), dice.choice(numbers).unwrap().into())
            }
        };
        input.splice(place, replacement);
    }
    input
}

fn some_stretch(bytes: &[u8], dice: &mut Rng) -> std::ops::Range<usize> {
    let (start, longest) = (dice.usize(..=bytes.len()), 1 << dice.u8(..6));
    start..bytes.len().min(start + dice.usize(..=longest))
}

fn next_number(bytes: &[u8], from: usize) -> std::ops::Range<usize> {
    let start = from + bytes[from..].iter().position(u8::is_ascii_digit).unwrap_or(0);
    start..start + bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count()
}
