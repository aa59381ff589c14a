use std::sync::Arc;

use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use ferry_datatype::op::{Builtin, Kernel, Op, Reducer, UserOp};
use ferry_datatype::{Datatype, Named, external32};
use ferry_error::Class;

/// Combines misaligned copies of the operands, checking that it makes no difference where the result goes.
fn combine<T: Pod>(op: &Op, datatype: &Datatype, left: &[T], right: &[T]) -> Vec<T> {
    let (reducer, len) = (Reducer::new(op, datatype, 0).unwrap(), size_of_val(left));
    let results = [0, 1, 2].map(|out| {
        let before = [left, right, right].map(|operand| [&[0], cast_slice::<_, u8>(operand)].concat());
        let mut arrays = before.clone();
        let starts = arrays.each_mut().map(|array| array[1..].as_mut_ptr());
        // SAFETY: each array has `len` bytes from its start.
        unsafe { reducer.combine(starts[0], starts[1], starts[out], len) };
        assert!((0..3).all(|other| other == out || arrays[other] == before[other]));
        arrays[out][1..].to_vec()
    });
    assert!(results[0] == results[1] && results[1] == results[2]);
    pod_collect_to_vec(&results[0])
}

fn builtin<T: Pod>(builtin: Builtin, named: Named, left: &[T], right: &[T]) -> Vec<T> {
    combine(&Op::Builtin(builtin), &named.into(), left, right)
}

#[test]
fn vectors_agree_with_single_elements() {
    // Words of these bytes are often NaNs, zeros of either sign and extreme integers.
    let bytes =
        |seed: usize| (0_usize..).map(move |i| [0, 0x80, 0xff, 0xff, 0, 0x7f, 1, 0xf8][(i / 2 * seed + i * i / 7) % 8]);
    for (&named, &op) in Named::ALL.iter().flat_map(|named| Builtin::ALL.iter().map(move |op| (named, op))) {
        let Some(unit) = Kernel::new(op, named).map(Kernel::unit) else { continue };
        let [left, right] = [3, 5].map(|seed| Vec::<u8>::from_iter(bytes(seed).take(131 * unit)));
        let singly =
            left.chunks(unit).zip(right.chunks(unit)).flat_map(|(left, right)| builtin(op, named, left, right));
        assert!(singly.eq(builtin(op, named, &left, &right)), "{op:?} on {named:?}");
    }
}

#[test]
fn builtins_compute_what_the_standard_says() {
    assert_eq!(builtin(Builtin::Max, Named::Int8, &[-1_i8], &[1]), [1]);
    assert_eq!(builtin(Builtin::Max, Named::Uint8, &[255_u8], &[1]), [255]);
    assert_eq!(builtin(Builtin::Prod, Named::Long, &[-3_i64], &[5]), [-15]);
    assert_eq!(builtin(Builtin::Lxor, Named::Int, &[2, 2, 0], &[4, 0, 0]), [0, 1, 0]);
    assert_eq!(builtin(Builtin::Prod, Named::DoubleComplex, &[1.0, 2.0], &[3.0, 4.0]), [-5.0, 10.0]);
    assert_eq!(builtin(Builtin::Minloc, Named::TwoInt, &[1, 7, 2, 0], &[1, 3, 1, 9]), [1, 3, 1, 9]);
    assert_eq!(builtin(Builtin::Sum, Named::Real2, &[0x3c00_u16], &[0x4000]), [0x4200]);
    assert_eq!(builtin(Builtin::Replace, Named::Int, &[1], &[2]), [2]);
}

#[test]
fn wide_floats_multiply() {
    for (real, complex) in [(Named::LongDouble, Named::CLongDoubleComplex), (Named::Real16, Named::Complex32)] {
        // Each value is given by the first three bytes of its IEEE quadruple.
        let values = |heads: [u128; 2]| {
            let mut native = vec![0_u8; 32];
            external32::decode_basic(real, heads.map(|head| (head << 104).to_be_bytes()).as_flattened(), &mut native);
            native
        };
        let [one, two, three, four, minus_five, ten] = [0x3fff00, 0x400000, 0x400080, 0x400100, 0xc00140, 0x400240];
        let product = builtin(Builtin::Prod, complex, &values([one, two]), &values([three, four]));
        assert_eq!(product, values([minus_five, ten]));
        assert_eq!(builtin(Builtin::Min, real, &product, &values([one, two])), values([minus_five, two]));
    }
}

#[test]
fn bad_pairings_are_refused() {
    let mixed = Datatype::structure([(1, 0, Named::Int.into()), (1, 4, Named::Float.into())]).unwrap();
    for (op, datatype) in
        [(Builtin::Band, Named::Double.into()), (Builtin::Minloc, Named::Int.into()), (Builtin::Sum, mixed)]
    {
        assert_eq!(Reducer::new(&Op::Builtin(op), &datatype, 0).err().unwrap().class(), Class::Op);
    }
}

#[test]
fn a_user_function_sees_the_types_own_layout() {
    for stride in [1, 3, -2] {
        let subtract = move |input: *const u8, inout: *mut u8, count: usize, _: &Datatype, _| {
            for i in (0..count as isize).map(|i| i * stride) {
                // SAFETY: the operands hold `count` aligned integers, `stride` apart.
                unsafe {
                    *inout.cast::<i32>().offset(i) = *input.cast::<i32>().offset(i) - *inout.cast::<i32>().offset(i)
                }
            }
        };
        let op = Op::User(Arc::new(UserOp { commutative: false, function: Box::new(subtract) }));
        let datatype = Datatype::named(Named::Int).resized(0, 4 * stride as i64).unwrap();
        datatype.commit();
        let multiples = |factor| Vec::<i32>::from_iter((0..20_000).map(|i| factor * i));
        assert_eq!(combine(&op, &datatype, &multiples(5), &multiples(2)), multiples(3));
    }
}
