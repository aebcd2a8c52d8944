use cutensor_core::cache::BoundedCache;
use cutensor_core::{ComputeType, DType, Error, OperationDescriptor, Scalar, TensorDescriptor};

#[test]
fn promotion_is_numpys() {
    // `numpy.result_type` of each row with each column.
    let table = "
        bool u8   u16  u32  u64  i8   i16  i32  i64  f16  f32  f64  c32  c64
        u8   u8   u16  u32  u64  i16  i16  i32  i64  f16  f32  f64  c32  c64
        u16  u16  u16  u32  u64  i32  i32  i32  i64  f32  f32  f64  c32  c64
        u32  u32  u32  u32  u64  i64  i64  i64  i64  f64  f64  f64  c64  c64
        u64  u64  u64  u64  u64  f64  f64  f64  f64  f64  f64  f64  c64  c64
        i8   i16  i32  i64  f64  i8   i16  i32  i64  f16  f32  f64  c32  c64
        i16  i16  i32  i64  f64  i16  i16  i32  i64  f32  f32  f64  c32  c64
        i32  i32  i32  i64  f64  i32  i32  i32  i64  f64  f64  f64  c64  c64
        i64  i64  i64  i64  f64  i64  i64  i64  i64  f64  f64  f64  c64  c64
        f16  f16  f32  f64  f64  f16  f32  f64  f64  f16  f32  f64  c32  c64
        f32  f32  f32  f64  f64  f32  f32  f64  f64  f32  f32  f64  c32  c64
        f64  f64  f64  f64  f64  f64  f64  f64  f64  f64  f64  f64  c64  c64
        c32  c32  c32  c64  c64  c32  c32  c64  c64  c32  c32  c64  c32  c64
        c64  c64  c64  c64  c64  c64  c64  c64  c64  c64  c64  c64  c64  c64";
    let rows: Vec<Vec<DType>> = table
        .trim()
        .lines()
        .map(|row| row.split_whitespace().map(|name| name.parse().unwrap()).collect())
        .collect();
    for row in &rows {
        for (&column, &expected) in rows[0].iter().zip(row) {
            assert_eq!(row[0].promote(column), expected, "{} with {column}", row[0]);
        }
    }
    assert_eq!(DType::F16.promote(DType::BF16), DType::F32);
    assert_eq!(DType::promote_all([DType::U8, DType::I8, DType::F16]), Some(DType::F16));
}

#[test]
fn types_are_read_by_short_and_numpy_names() {
    for (name, dtype) in [
        ("float32", DType::F32),
        ("BFloat16", DType::BF16),
        ("uint8", DType::U8),
        ("complex64", DType::ComplexF32),
        ("c64", DType::ComplexF64),
    ] {
        assert_eq!(name.parse::<DType>().unwrap(), dtype);
    }
    assert!("f8".parse::<DType>().unwrap_err().to_string().contains("f16, bf16, f32"));
}

#[test]
fn scalars_keep_integers_exact_and_round_once() {
    assert_eq!(Scalar::from(u64::MAX).to_bits(DType::U64), u64::MAX.into());
    assert_eq!(Scalar::from(i64::MIN + 1).to_bits(DType::I64), 0x8000_0000_0000_0001);
    assert_eq!(Scalar::from(-1).to_bits(DType::U8), 0xff);
    // Just above the midpoint of 1 and the next f16. Going through f32 would land on it, and tie to 1.
    assert_eq!(Scalar::from(1.0 + 2f64.powi(-11) + 2f64.powi(-40)).to_bits(DType::F16), 0x3c01);
    // The same for an integer, which f64 would round.
    assert_eq!(Scalar::from((1u64 << 63) + (1 << 39) + 1).to_bits(DType::F32), 0x5f00_0001);
    assert_eq!(Scalar::from([1f32, -2.0]).to_bits(DType::ComplexF32), 0xc000_0000_3f80_0000);
}

#[test]
fn a_scalar_fits_only_types_that_hold_it() {
    assert!(
        Scalar::from(-128).fits(DType::I8)
            && Scalar::from(2.0).fits(DType::U8)
            && Scalar::ONE.fits(DType::Bool)
            && Scalar::from(65519).fits(DType::F16)
            && Scalar::from(f64::INFINITY).fits(DType::F32)
    );
    for (value, dtype) in [
        (128.into(), DType::I8),
        (0.5.into(), DType::I32),
        (f64::NAN.into(), DType::I64),
        (Scalar::from([0.0, 1.0]), DType::F64),
        (2.into(), DType::Bool),
        (65520.into(), DType::F16),
        ((-f32::MAX).into(), DType::BF16),
        (Scalar::from([0.0, 1e39]), DType::ComplexF32),
    ] {
        assert!(!value.fits(dtype), "{value} as {dtype}");
    }
}

#[test]
fn another_integer_output_keeps_arithmetic_exact() {
    let vector = |dtype| TensorDescriptor::contiguous(&[2], dtype).unwrap();
    let copy = OperationDescriptor::einsum("i", &[vector(DType::I64)]).unwrap();
    assert_eq!(copy.with_output(vector(DType::U64)).unwrap().compute_type(), ComputeType::Integer);
}

#[test]
fn an_error_is_one_word() {
    assert_eq!(size_of::<Error>(), size_of::<usize>());
}

#[test]
fn the_cache_holds_exactly_what_was_used_last() {
    let mut rng = fastrand::Rng::with_seed(1);
    for capacity in [0, 1, 16] {
        let (mut cache, mut by_age) = (BoundedCache::new(capacity), Vec::new());
        for value in 0..3000 {
            let key = rng.usize(..capacity + 5);
            let position = by_age.iter().position(|&(it, _)| it == key);
            let mut entry = position.map(|position| by_age.remove(position));
            if rng.bool() {
                assert_eq!(cache.get(&key), entry.map(|(_, value)| value));
            } else {
                cache.insert(key, value);
                entry = Some((key, value));
            }
            by_age.splice(..0, entry);
            by_age.truncate(capacity);
        }
    }
}
