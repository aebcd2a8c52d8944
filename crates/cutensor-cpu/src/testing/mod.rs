//! Tensors for this crate's tests, in memory that shows any access beyond them.

#[cfg(target_os = "linux")]
pub mod fence;

use cutensor_core::{DType, Scalar, TensorDescriptor};
use num_complex::Complex;

pub type Number = Complex<f64>;

/// What surrounds and separates elements. As a float it is NaN.
const FILLER: u8 = 0xFF;
const GUARD_BYTES: usize = 256;

/// Bytes that start on a multiple of 256, between guard zones.
#[derive(Clone, Debug)]
pub struct Memory(Vec<Chunk>);

#[derive(Clone, Copy, Debug)]
#[repr(C, align(256))]
struct Chunk([u8; GUARD_BYTES]);

impl Memory {
    fn new(bytes: usize) -> Self {
        Self(vec![Chunk([FILLER; GUARD_BYTES]); bytes.div_ceil(GUARD_BYTES) + 2])
    }

    fn address(&mut self) -> usize {
        self.0.as_mut_ptr().expose_provenance() + GUARD_BYTES
    }

    fn write(&mut self, at: usize, bytes: &[u8]) {
        for (at, &byte) in (GUARD_BYTES + at..).zip(bytes) {
            self.0[at / GUARD_BYTES].0[at % GUARD_BYTES] = byte;
        }
    }

    /// All of it, guard zones included.
    pub fn bytes(&self) -> Vec<u8> {
        self.0.iter().map(|chunk| chunk.0).collect::<Vec<_>>().into_flattened()
    }
}

/// Gives `run` the address of a dirty workspace, and checks that the plan `name` writes nothing beyond it.
pub fn with_workspace(len: usize, name: impl Fn() -> String, run: impl FnOnce(usize)) {
    let mut workspace = Memory::new(len);
    run(workspace.address());
    let bytes = workspace.bytes();
    let mut guards = bytes[..GUARD_BYTES].iter().chain(&bytes[GUARD_BYTES + len..]);
    assert!(guards.all(|&byte| byte == FILLER), "{} overran its workspace", name());
}

/// A tensor's elements, both as numbers and in memory.
#[derive(Clone, Debug)]
pub struct Array {
    dtype: DType,
    /// Elements from the start of the memory to the lowest one.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    shift: usize,
    /// Elements from the start of the memory to index zero.
    origin: usize,
    values: Vec<Number>,
    pub memory: Memory,
}

impl Array {
    /// Room for `tensor`, whose lowest element is `shift` elements past an aligned address.
    pub fn new(tensor: &TensorDescriptor, shift: usize) -> Self {
        let (span, dtype) = (tensor.span(), tensor.dtype());
        let len = shift + span.len();
        Self {
            dtype,
            shift,
            origin: shift + span.start.unsigned_abs(),
            values: vec![Number::ZERO; len],
            memory: Memory::new(len * dtype.size()),
        }
    }

    /// Sets the element at `offset` from index zero. A boolean 3 is stored as a true byte other than 1.
    pub fn set(&mut self, offset: isize, value: Number) {
        let (at, size) = (self.origin.wrapping_add_signed(offset), self.dtype.size());
        self.values[at] = value;
        let mut bits = Scalar::from(value).to_bits(self.dtype);
        if self.dtype == DType::Bool && value.re == 3.0 {
            bits = 0x80;
        }
        self.memory.write(at * size, &bits.to_le_bytes()[..size]);
    }

    pub fn get(&self, offset: isize) -> Number {
        let value = self.values[self.origin.wrapping_add_signed(offset)];
        if self.dtype == DType::Bool { f64::from(value.re != 0.0).into() } else { value }
    }

    /// Of index zero.
    pub fn address(&mut self) -> usize {
        self.memory.address() + self.origin * self.dtype.size()
    }

    /// A copy with a page that faults at one end or the other, where the system has such pages, and the
    /// address of its index zero.
    pub fn fenced(&self) -> (Box<dyn std::any::Any>, usize) {
        #[cfg(target_os = "linux")]
        {
            let (size, bytes) = (self.dtype.size(), self.memory.bytes());
            let bytes = &bytes[GUARD_BYTES..][self.shift * size..self.values.len() * size];
            let copy = fence::Fenced::new(bytes, self.shift % 3 < 2);
            let address = copy.address + (self.origin - self.shift) * size;
            (Box::new(copy), address)
        }
        #[cfg(not(target_os = "linux"))]
        {
            let mut copy = self.clone();
            let address = copy.address();
            (Box::new(copy), address)
        }
    }
}
