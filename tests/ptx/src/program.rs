//! A decoded module: flat code over numbered slots, with no names left to look up.

use crate::ops::convert::Conversion;

/// An index into a thread's registers. Literals have slots too, filled before the thread starts.
///
/// A slot holds 64 bits whatever the register's type. Bits above the type's width are arbitrary,
/// so each instruction narrows its own operands.
pub(crate) type Slot = u32;

/// The slots that every program has.
pub(crate) mod slot {
    use super::Slot;

    pub const THREAD_INDEX: Slot = 0;
    pub const BLOCK_SIZE: Slot = 3;
    pub const BLOCK_INDEX: Slot = 6;
    pub const GRID_SIZE: Slot = 9;
    pub const LANE: Slot = 12;
    pub const CARRY: Slot = 13;
    pub const ZERO: Slot = 14;
    /// Takes results that nothing reads.
    pub const SINK: Slot = 15;
    /// Three temporaries, for instructions that decode to several steps.
    pub const SCRATCH: Slot = 16;
    pub const COUNT: Slot = 19;
}

/// A pure instruction on up to three operands.
pub(crate) type Compute = fn(u64, u64, u64) -> u64;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Op {
    Compute {
        function: Compute,
        to: Slot,
        from: [Slot; 3],
    },
    Move {
        to: Slot,
        from: Slot,
    },
    Convert {
        conversion: Conversion,
        to: Slot,
        from: Slot,
    },
    Load(Access),
    Store(Access),
    /// An atomic maximum of `i64`. Its registers are for the old value and the operand.
    Maximum(Access),
    /// Passes an argument or a result between two variables of a thread's own memory.
    CopyLocal {
        to: u32,
        from: u32,
        bytes: u32,
    },
    Branch {
        target: u32,
    },
    BranchIf {
        predicate: Slot,
        when: bool,
        target: u32,
    },
    Call {
        function: u32,
    },
    Return,
    Exit,
    Trap,
    Barrier,
    Shuffle(Shuffle),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Generic,
    Global,
    Constant,
    Shared,
    Local,
    Parameter,
}

/// A load or store of one to four elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    pub space: Space,
    pub non_coherent: bool,
    pub signed: bool,
    pub element_bytes: u8,
    pub elements: u8,
    pub base: Slot,
    pub offset: i32,
    pub registers: [Slot; 4],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ShuffleMode {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Shuffle {
    pub mode: ShuffleMode,
    pub to: Slot,
    pub in_range: Slot,
    pub value: Slot,
    pub lane: Slot,
    pub clamp: Slot,
    pub mask: Slot,
}

/// Where a variable's bytes are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Storage {
    /// `.global` and `.const` tables, which are read-only here.
    Table,
    KernelParameter,
    /// `.local` variables, and the parameters of functions.
    Thread,
    Shared,
    DynamicShared,
}

/// Each variable has an address window to itself, so an overrun cannot land in a neighbour.
pub(crate) const WINDOW_BITS: u32 = 20;
/// Marks a generic address as that of a variable.
pub(crate) const VARIABLE_TAG: u64 = 0xFFFF << 48;

#[derive(Clone, Debug)]
pub(crate) struct Variable {
    pub name: String,
    pub space: Space,
    pub storage: Storage,
    /// The address within its space, aligned as declared and no better.
    pub address: u64,
    /// The position within its storage.
    pub start: usize,
    pub bytes: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub name: String,
    pub start: u32,
    /// Indices into [`Program::variables`].
    pub parameters: Vec<usize>,
    pub parameter_sizes: Vec<usize>,
    pub static_shared_bytes: usize,
    pub max_threads: Option<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct Program {
    pub code: Vec<Op>,
    /// The PTX line of each step of `code`.
    pub lines: Vec<u32>,
    /// What a thread's slots start as.
    pub registers: Vec<u64>,
    pub variables: Vec<Variable>,
    pub tables: Vec<u8>,
    pub parameter_bytes: usize,
    pub thread_bytes: usize,
    pub shared_bytes: usize,
    pub entries: Vec<Entry>,
    /// Where each `.func` starts.
    pub functions: Vec<u32>,
}
