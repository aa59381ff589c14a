use ferry_datatype::{Buffer, Constructor, Contents, Datatype, Named, Width, external32};
use ferry_error::Class;

const INT: Datatype = Datatype::named(Named::Int);
const DOUBLE: Datatype = Datatype::named(Named::Double);

#[test]
fn a_struct_is_padded_unless_a_marker_bounds_it() {
    let members = [(1, 0, DOUBLE), (1, 8, Named::Char.into())];
    assert_eq!(Datatype::structure(members).unwrap().extent(), 16);

    let marked = Datatype::structure([(1, -3, Named::Lb.into()), (1, 0, INT), (1, 6, Named::Ub.into())]).unwrap();
    let pair = marked.contiguous(2).unwrap();
    assert_eq!((pair.lower_bound(), pair.upper_bound(), pair.true_extent()), (-3, 15, 13));
}

#[test]
fn contents_depend_on_the_form_of_the_constructor() {
    let contents = |width| {
        Datatype::new(Constructor::Hvector { count: 2, length: 3, stride: 40 }, vec![INT], width).unwrap().contents()
    };
    let of_int = || Contents { datatypes: vec![INT], ..Contents::default() };
    assert_eq!(contents(Width::Int), Contents { integers: vec![2, 3], addresses: vec![40], ..of_int() });
    assert_eq!(contents(Width::Count), Contents { counts: vec![2, 3, 40], ..of_int() });
}

#[test]
fn bad_buffers_and_overflow_are_errors() {
    // SAFETY: no buffer is used.
    let class =
        |address, count, datatype: &Datatype| unsafe { Buffer::new(address, count, datatype) }.unwrap_err().class();
    let (somewhere, uncommitted) = (std::ptr::dangling(), INT.contiguous(2).unwrap());
    assert_eq!(class(std::ptr::null(), 1, &INT), Class::Buffer);
    assert_eq!(class(somewhere, usize::MAX / 4, &INT), Class::Count);
    assert_eq!(class(somewhere, 1, &uncommitted), Class::Type);
    assert_eq!(INT.contiguous(-1).unwrap_err().class(), Class::Count);
    for overflow in [INT.contiguous(i64::MAX / 2), INT.vector(3, 1, i64::MAX / 6), INT.resized(i64::MAX, 1)] {
        assert_eq!(overflow.unwrap_err().class(), Class::Arg);
    }
}

#[test]
fn absolute_addresses_count_from_the_bottom() {
    let (first, second) = (Box::new(1_i32), 2_i32);
    let at = |value: &i32| (1, std::ptr::from_ref(value).expose_provenance() as i64, INT);
    let datatype = Datatype::structure([at(&first), at(&second)]).unwrap();
    datatype.commit();
    // SAFETY: the type names the two values, which are only read.
    let buffer = unsafe { Buffer::new(std::ptr::null(), 1, &datatype) }.unwrap();
    assert_eq!(buffer.to_vec().unwrap(), [1, 0, 0, 0, 2, 0, 0, 0]);
}

#[test]
fn deep_nesting_needs_no_stack() {
    const DEPTH: i64 = 50_000;
    // Each level adds one byte or two, with gaps between.
    let level = |inner, i| Datatype::structure([(1, 0, inner), (1 + i % 2, 4 * i, Named::Char.into())]).unwrap();
    let datatype = (1..DEPTH).fold(Datatype::BYTE, level);
    datatype.commit();
    let memory = Vec::from_iter((0..4 * DEPTH).map(|i| u8::from(i % 4 == 0 || i % 8 == 5)));
    // SAFETY: the memory covers the type, and is only read.
    let packed = unsafe { Buffer::new(memory.as_ptr(), 1, &datatype) }.unwrap().to_vec().unwrap();
    assert_eq!(packed, vec![1; 3 * DEPTH as usize / 2]);
    assert_eq!(datatype.elements_in(1), Some(1));
    external32::encode(&datatype, 1, &packed, &mut packed.clone());
}

#[test]
fn memory_follows_the_description() {
    let doubled = |half: Datatype, i: i64| Datatype::structure([(1, 0, half.clone()), (1, 3 << i, half)]).unwrap();
    for huge in
        [(0..50).fold(Datatype::BYTE, doubled), INT.vector(1 << 25, 1, 3).unwrap().vector(1 << 23, 1, 2).unwrap()]
    {
        huge.commit();
        let mut encoded = Vec::new();
        huge.layout().unwrap().encode(&mut encoded);
        assert!(huge.size() == 1 << 50 && encoded.len() < 10_000);
        assert_eq!(huge.layout().unwrap().displacement(huge.size() - 1), huge.true_upper_bound() - 1);
    }
}

#[test]
fn a_long_narrows_in_external32_and_keeps_its_sign() {
    let (mut external, mut back) = ([0; 4], [0; 8]);
    external32::encode_basic(Named::Long, &(-2_i64).to_ne_bytes(), &mut external);
    external32::decode_basic(Named::Long, &external, &mut back);
    assert_eq!((external, i64::from_ne_bytes(back)), ([255, 255, 255, 254], -2));
}
