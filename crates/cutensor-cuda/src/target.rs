//! What routing knows about a GPU and its cuTENSOR.

use cutensor_sys::Version;

bitflags::bitflags! {
    /// What a GPU and a release of cuTENSOR can do together.
    #[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
    pub struct Capabilities: u32 {
        /// cuTENSOR supports the architecture.
        const CUTENSOR = 1 << 0;
        /// Products in bfloat16.
        const BF16 = 1 << 1;
        /// Products in TensorFloat-32, one or three for each single-precision product.
        const TF32 = 1 << 2;
        /// Single precision emulated by nine bfloat16 products.
        const BF16X9 = 1 << 3;
        /// Single precision emulated by four half-precision products.
        const F16X4 = 1 << 4;
        /// Double precision emulated in fixed point.
        const F64_EMULATED = 1 << 5;
        /// cuTENSOR can compile a kernel for a contraction.
        const JIT = 1 << 6;
        /// Contractions of three factors in one call.
        const TRINARY_CONTRACTION = 1 << 7;
        /// Contractions whose batch strides need more than 32 bits.
        const WIDE_BATCH_STRIDES = 1 << 8;
        /// Block-sparse contractions, of up to 8 modes in a tensor.
        const BLOCK_SPARSE = 1 << 9;
        /// Block-sparse tensors of up to 32 modes.
        const WIDE_BLOCK_SPARSE = 1 << 10;
        /// Block-sparse results can be asked to repeat bit for bit.
        const REPRODUCIBLE_BLOCK_SPARSE = 1 << 11;
    }
}

/// For each capability, the oldest architecture and release known to have it.
const REQUIREMENTS: [(Capabilities, u32, Version); 12] = [
    (Capabilities::CUTENSOR, Target::OLDEST_ARCHITECTURE, Version::new(2, 0, 0)),
    (Capabilities::BF16, 80, Version::new(2, 0, 0)),
    (Capabilities::TF32, 80, Version::new(2, 0, 0)),
    // No operation lists this before 2.6, though 2.3 exports it. A refusal leads to `F32`.
    (Capabilities::BF16X9, 90, Version::new(2, 4, 0)),
    (Capabilities::F16X4, 100, Version::new(2, 5, 0)),
    // Earlier releases keep a fixed number of bits, and do not promise double precision.
    (Capabilities::F64_EMULATED, 90, Version::new(2, 6, 0)),
    (Capabilities::JIT, 80, Version::new(2, 0, 0)),
    (Capabilities::TRINARY_CONTRACTION, Target::OLDEST_ARCHITECTURE, Version::new(2, 2, 0)),
    (Capabilities::WIDE_BATCH_STRIDES, Target::OLDEST_ARCHITECTURE, Version::new(2, 4, 0)),
    (Capabilities::BLOCK_SPARSE, Target::OLDEST_ARCHITECTURE, Version::new(2, 3, 0)),
    (Capabilities::WIDE_BLOCK_SPARSE, Target::OLDEST_ARCHITECTURE, Version::new(2, 7, 0)),
    (Capabilities::REPRODUCIBLE_BLOCK_SPARSE, Target::OLDEST_ARCHITECTURE, Version::new(2, 7, 0)),
];

/// A GPU and a release of cuTENSOR, as plain data, so that routing needs neither.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Target {
    architecture: u32,
    multiprocessors: u32,
    cutensor_version: Version,
}

impl Target {
    /// The oldest architecture that is supported. On older ones cuTENSOR has been seen to report
    /// success and write zeros, and NVRTC 13 does not compile for them.
    pub const OLDEST_ARCHITECTURE: u32 = 75;

    /// A GPU of this architecture (90 for sm_90), with the newest cuTENSOR that is known.
    pub const fn new(architecture: u32, multiprocessors: u32) -> Self {
        let multiprocessors = if multiprocessors == 0 { 1 } else { multiprocessors };
        Self { architecture, multiprocessors, cutensor_version: Version::new(2, 9, 0) }
    }

    /// An H100, for explaining a plan where there is no GPU.
    pub const fn sm_90() -> Self {
        Self::new(90, 132)
    }

    /// The same GPU with another release of cuTENSOR.
    #[must_use]
    pub const fn with_cutensor_version(self, cutensor_version: Version) -> Self {
        Self { cutensor_version, ..self }
    }

    /// The compute capability without its dot: 90 for sm_90.
    pub const fn architecture(&self) -> u32 {
        self.architecture
    }

    /// The number of streaming multiprocessors.
    pub const fn multiprocessors(&self) -> u32 {
        self.multiprocessors
    }

    /// The release of cuTENSOR.
    pub const fn cutensor_version(&self) -> Version {
        self.cutensor_version
    }

    /// What this GPU and this release can do together.
    pub fn capabilities(&self) -> Capabilities {
        let met = REQUIREMENTS.into_iter().filter(|&(_, architecture, version)| {
            self.architecture >= architecture && self.cutensor_version >= version
        });
        met.map(|(capability, ..)| capability).collect()
    }
}
