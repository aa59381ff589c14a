use std::collections::HashSet;

use ferry_datatype::{Buffer, Layout, Named, TypeSignature, external32};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::naive::{Model, models};

/// Memory around the displacements that a test uses.
struct Memory {
    bytes: Vec<u8>,
    origin: isize,
}

impl Memory {
    fn around(displacements: &[isize], fill: impl Fn(usize) -> u8) -> Self {
        let origin = 64 - displacements.iter().min().unwrap_or(&0);
        let len = origin + displacements.iter().max().unwrap_or(&0) + 64;
        Self { bytes: (0..len as usize).map(fill).collect(), origin }
    }

    fn buffer(&mut self, model: &Model, count: usize) -> Buffer {
        // SAFETY: the memory covers the elements, and each test is done with the buffer before it looks at it.
        unsafe { Buffer::new(self.bytes.as_mut_ptr().wrapping_offset(self.origin), count, &model.datatype).unwrap() }
    }

    fn at(&mut self, displacement: isize) -> &mut u8 {
        &mut self.bytes[(self.origin + displacement) as usize]
    }
}

fn noise(index: usize) -> u8 {
    (index.wrapping_mul(0x9e37_79b9) >> 13) as u8
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn signatures_differ_where_the_type_maps_do(sent in models(), expected in models(), elements in 0..60_usize) {
        let basics = |model: &Model| {
            let members = |(named, _): (Named, _)| named.members().map_or(vec![named], |(value, index)| vec![value, index]);
            let once: Vec<_> = model.data().flat_map(members).collect();
            once.into_iter().cycle().take_while(|basic| !matches!(basic, Named::Byte | Named::Packed)).take(elements)
        };
        let len = basics(&sent).map(Named::size).sum();
        let found = TypeSignature::of(&sent.datatype).mismatch(&TypeSignature::of(&expected.datatype), len);
        prop_assert_eq!(found.map(|it| it.element), basics(&sent).zip(basics(&expected)).position(|(a, b)| a != b));
    }

    #[test]
    fn sizes_and_bounds_follow_the_type_map(model in models()) {
        let (datatype, bytes) = (&model.datatype, model.bytes(1));
        prop_assert_eq!(datatype.size(), bytes.len());
        prop_assert_eq!(datatype.true_lower_bound(), bytes.iter().min().map_or(0, |&first| first));
        prop_assert_eq!(datatype.true_upper_bound(), bytes.iter().max().map_or(0, |last| last + 1));
        let lower = model.marks(Named::Lb).min().map_or(datatype.true_lower_bound(), |mark| mark as isize);
        prop_assert_eq!(datatype.lower_bound(), lower);
        match model.marks(Named::Ub).max() {
            Some(mark) => prop_assert_eq!(datatype.upper_bound(), mark as isize),
            None => prop_assert!(datatype.extent() % datatype.alignment() as isize == 0),
        }
    }

    #[test]
    fn a_transfer_resumes_at_any_byte(model in models(), count in 0..5_usize, chunk in prop_oneof![1..40_usize, 40..9000_usize]) {
        model.datatype.commit();
        let displacements = model.bytes(count);
        let mut source = Memory::around(&displacements, noise);
        let expected = Vec::from_iter(displacements.iter().map(|&at| *source.at(at)));
        let (buffer, mut packed) = (source.buffer(&model, count), vec![0; expected.len()]);
        packed.chunks_mut(chunk).enumerate().rev().for_each(|(i, bytes)| buffer.pack(i * chunk, bytes));
        prop_assert!(packed == expected);

        // Only a type that names no byte twice may be received into.
        if HashSet::<_>::from_iter(&displacements).len() == displacements.len() {
            let [mut pieces, mut copied, mut naive] = [(); 3].map(|()| Memory::around(&displacements, |_| 0xee));
            displacements.iter().zip(&packed).for_each(|(&at, &byte)| *naive.at(at) = byte);
            let target = pieces.buffer(&model, count);
            packed.chunks(chunk).enumerate().rev().for_each(|(i, bytes)| target.unpack(i * chunk, bytes));
            copied.buffer(&model, count).copy_from(&buffer);
            prop_assert!(pieces.bytes == naive.bytes && copied.bytes == naive.bytes);
        }
    }

    #[test]
    fn a_decoded_layout_has_the_same_runs(model in models(), from in 0..500_usize, damage: (usize, u8)) {
        model.datatype.commit();
        let mut encoded = Vec::new();
        model.datatype.layout().unwrap().encode(&mut encoded);
        let (layout, expected, mut visited) = (Layout::decode(&encoded).unwrap(), model.bytes(2), Vec::new());
        let from = from.min(expected.len());
        layout.runs(from, expected.len() - from, |at, len| visited.extend((at..).take(len)));
        prop_assert!(visited == expected[from..]);
        prop_assert_eq!(layout.span(2), model.datatype.span(2).ok());

        let frame = damage.0 % encoded.len();
        encoded[frame] = damage.1;
        if let Ok(layout) = Layout::decode(&encoded) {
            let span = layout.span(1).unwrap();
            layout.runs(0, layout.size().min(9999), |at, len| assert!(span.start <= at && at + len as isize <= span.end));
        }
    }

    #[test]
    fn elements_are_counted_along_the_signature(model in models()) {
        let (datatype, mut bytes) = (&model.datatype, 0);
        for (elements, (named, _)) in model.data().chain(model.data()).enumerate().take(2000) {
            prop_assert_eq!(datatype.elements_in(bytes), Some(elements));
            prop_assert_eq!(datatype.size_of_elements(elements), Some(bytes));
            prop_assert!(named.size() == 1 || datatype.elements_in(bytes + 1).is_none());
            bytes += named.size();
        }
    }

    #[test]
    fn external32_reverses_each_scalar(model in models()) {
        let packed = Vec::from_iter((0..2 * model.datatype.size()).map(noise));
        let (mut expected, mut start) = (packed.clone(), 0);
        for (named, _) in model.data().chain(model.data()) {
            expected[start..][..named.size()].chunks_mut(named.scalar().size()).for_each(<[u8]>::reverse);
            start += named.size();
        }
        let [mut external, mut back] = [(); 2].map(|()| vec![0; external32::size(&model.datatype, 2).unwrap()]);
        external32::encode(&model.datatype, 2, &packed, &mut external);
        external32::decode(&model.datatype, 2, &external, &mut back);
        prop_assert!(external == expected && back == packed);
    }
}
