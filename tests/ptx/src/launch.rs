//! What a launch takes and gives back.

/// Device memory, as the caller models it.
///
/// Accesses are 1 to 32 bytes long and already checked for alignment. An `Err` says why the range
/// is not inside one live allocation, and becomes [`FaultKind::OutOfBounds`](crate::FaultKind).
/// The interpreter keeps addresses from `0xFFFF_0000_0000_0000` up for its own state spaces.
pub trait GlobalMemory {
    /// Fills `bytes` from `address`.
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), String>;
    /// Stores `bytes` at `address`.
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), String>;
}

/// The shape of one launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launch {
    /// Blocks along x, y and z.
    pub grid: [u32; 3],
    /// Threads of a block along x, y and z.
    pub block: [u32; 3],
    /// The size of the `extern __shared__` array.
    pub dynamic_shared_bytes: u32,
    /// Whether to fill in the figures of the [`Report`], which slows the launch.
    pub profile: bool,
}

impl Launch {
    /// A launch that is not profiled.
    pub fn new(grid: [u32; 3], block: [u32; 3], dynamic_shared_bytes: u32) -> Self {
        Self { grid, block, dynamic_shared_bytes, profile: false }
    }

    /// The same launch, measuring how its warps use memory.
    pub fn profiled(self) -> Self {
        Self { profile: true, ..self }
    }
}

/// How the warps of a profiled launch used memory. All zero when it was not profiled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The most distinct words that one shared-memory request asked of one bank: 1 is free of
    /// conflicts, and 0 means that shared memory was not used.
    pub worst_bank_conflict: u32,
    /// The distinct bytes that each warp-wide global request asked for, summed.
    pub global_bytes_requested: u64,
    /// The bytes of the 32-byte sectors that those requests touched. Perfectly coalesced accesses
    /// make this equal to `global_bytes_requested`.
    pub global_bytes_moved: u64,
    /// The part of `global_bytes_requested` that accesses of 16 bytes or more asked for.
    pub global_bytes_wide: u64,
}
