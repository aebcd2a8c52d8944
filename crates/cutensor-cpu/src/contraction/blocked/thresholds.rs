//! The shapes at which the blocked GEMM changes its strategy. They were set by timing, and affect speed
//! and the order of sums only.

// Shapes.

/// With no more rows or columns than this, moving the other factor takes much of the time.
pub const SKINNY: usize = 96;
/// With no more columns than this, it takes most of the time.
pub const VERY_SKINNY: usize = SKINNY / 2;
/// A left factor of more micro-tiles than this is streamed through the cache.
pub const TALL_TILES: usize = 4;

// Which factor is the left one.

/// Factors are not swapped if that is estimated to take more than this many times as long.
pub const MOST_SWAP_COST: f64 = 1.5;
/// A vector that lies in more pieces than this is transposed, which costs about this many loads.
pub const MOST_LOADS_PER_VECTOR: f64 = 4.0;
/// A store that uses little of its cache line costs far more than one instruction.
pub const STORE_CYCLES: f64 = 4.0;

// Dot products in place of micro-tiles.

/// An output with a side of at most this would leave most of a micro-tile empty.
pub const THIN: usize = 4;
/// So would one with no side longer than this.
pub const SMALL_OUTPUT: usize = 16;
/// The thin factor is worth packing if it meets this many rows of the other.
pub const LEAST_DOT_REUSE: usize = 64;
/// The vectors in a dot product that pay for its horizontal sum, for a thin output.
pub const LEAST_DOT_VECTORS: usize = 2;
/// The same, if a factor has to be packed first.
pub const LEAST_PACKED_DOT_VECTORS: usize = 16;
/// The same, for a small output.
pub const LEAST_SMALL_DOT_VECTORS: usize = 8;
/// Blocks of dot products have a multiple of this many rows, which the kernel takes together.
pub const DOT_ROWS: usize = 4;

// The order of axes.

/// With a sum this many times longer than the columns are many, the left factor's layout counts for more
/// than the output's.
pub const DEEP_PER_COLUMN: usize = 16;
/// With up to this many rows for each term of a sum, so does the right factor's.
pub const ROWS_PER_DEPTH: usize = 8;
/// With this many rows in a block for each column, the right factor is the cheaper to fetch again.
pub const TALL_PER_COLUMN: usize = 8;

// Packing.

/// A left factor that meets no more micro-tiles of columns than this is not worth packing.
pub const MOST_IN_PLACE_TILES: usize = 2;
/// To be read in place, its contiguous runs must cover this many micro-tiles.
pub const LEAST_IN_PLACE_RUN_TILES: usize = 2;
/// The depths that are then read side by side, as many as the hardware prefetcher follows.
pub const STREAMED_DEPTH: usize = 16;
/// A strided right factor is read in place if its depths span one part in this many of L2's budget.
pub const STRIDED_RIGHT_SHARE: usize = 8;
/// Or if it is used once and a block has no more depths than this.
pub const MOST_STRIDED_DEPTH: usize = 32;
/// Shorter runs of the right factor are interleaved rather than copied.
pub const LEAST_COPIED_RUN: usize = 8;
/// Runs are transposed in vectors if they fill more than one part in this many of one.
pub const TRANSPOSED_LANES_SHARE: usize = 4;
/// Padding for that may add one part in this many to a block's rows.
pub const PADDING_SHARE: usize = 8;

// The sizes of blocks: `kc`, `mc` and `nc` in BLIS.

/// Blocks that are used once share L2's budget among this many.
pub const STREAMED_BLOCKS: usize = 3;
/// With few rows and columns, `kc` may grow to this many times the usual.
pub const MOST_DEPTH_SCALE: usize = 4;
/// For dot products it is this many times the usual.
pub const DOT_DEPTH_SCALE: usize = 8;
/// For a very skinny GEMM it is one part in this many, so that the left factor's runs are long.
pub const SHALLOW_DEPTH_SHARE: usize = 12;
/// But a depth of up to one part in this many of the usual `kc` is not cut.
pub const UNCUT_DEPTH_SHARE: usize = 3;
/// The right block grows into the last-level cache only if `kc` is more than this.
pub const LEAST_FAR_DEPTH: usize = 64;
/// Staged sums of several blocks take one part in this many of the last-level cache's budget.
pub const STAGED_FAR_SHARE: usize = 4;
/// A right block of one part in this many of L2's budget fits L1 beside a panel of the left factor.
pub const L1_RIGHT_SHARE: usize = 12;

// Staged sums.

/// Sums of more blocks than this are added in two tiers, or their rounding errors would pile up.
pub const MOST_PARTS_IN_TURN: usize = 64;
/// Fewer matrices than this, interleaved in the output, cannot be transposed in vectors.
pub const LEAST_INTERLEAVED: usize = 4;
/// The blocks of interleaved matrices keep room for this many tiles of columns.
pub const INTERLEAVED_TILES: usize = 4;

// Threads.

/// Split-K is for an output of at most this many blocks.
pub const MOST_SPLIT_K_BLOCKS: usize = 4;
/// Its depth must also be this many times the longer side.
pub const SPLIT_K_DEPTH_RATIO: usize = 4;
/// With this many blocks for each worker, one more or fewer hardly matters.
pub const BALANCED_BLOCKS_PER_WORKER: usize = 8;
