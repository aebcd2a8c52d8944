//! One thread: its registers, and the loop that runs it until it has to wait.

use super::memory::Memory;
use super::{Violation, violation};
use crate::FaultKind;
use crate::program::{Op, Program, Shuffle, Slot};

/// Far more than any kernel that is worth interpreting; it turns a hang into a fault.
const MAX_BRANCHES: u32 = 1 << 26;
/// The byte that a thread's own memory starts as.
const POISON: u8 = 0xFF;

#[derive(Clone, Copy)]
pub(super) enum State {
    Ready,
    AtBarrier,
    AtShuffle(Shuffle),
    Exited,
}

pub(super) struct Thread {
    /// The position in the block, x fastest.
    pub index: u32,
    /// The step after the one last run.
    pub next: u32,
    pub state: State,
    pub registers: Vec<u64>,
    pub local: Vec<u8>,
    /// Each active function and where it returns to.
    calls: Vec<(u32, u32)>,
    branches: u32,
}

impl Thread {
    pub fn new(program: &Program) -> Self {
        Self {
            index: 0,
            next: 0,
            state: State::Exited,
            registers: program.registers.clone(),
            local: vec![POISON; program.thread_bytes],
            calls: Vec::new(),
            branches: 0,
        }
    }

    pub fn restart(&mut self, index: u32, start: u32) {
        (self.index, self.next, self.state, self.branches) = (index, start, State::Ready, 0);
        self.calls.clear();
        self.local.fill(POISON);
    }

    pub fn get(&self, slot: Slot) -> u64 {
        self.registers[slot as usize]
    }

    pub fn set(&mut self, slot: Slot, value: u64) {
        self.registers[slot as usize] = value;
    }

    pub fn set_axes(&mut self, first: Slot, values: [u32; 3]) {
        self.registers[first as usize..][..3].copy_from_slice(&values.map(u64::from));
    }

    /// Runs to the next barrier or shuffle, or to the end.
    pub fn run(&mut self, program: &Program, memory: &mut Memory) -> Result<(), Violation> {
        self.state = loop {
            let op = &program.code[self.next as usize];
            self.next += 1;
            match *op {
                Op::Compute { function, to, from: [a, b, c] } => {
                    self.set(to, function(self.get(a), self.get(b), self.get(c)));
                }
                Op::Move { to, from } => self.set(to, self.get(from)),
                Op::Convert { conversion, to, from } => {
                    self.set(to, conversion.apply(self.get(from)))
                }
                Op::Load(ref access) => memory.load(self, access)?,
                Op::Store(ref access) => memory.store(self, access)?,
                Op::Maximum(ref access) => memory.maximum(self, access)?,
                Op::CopyLocal { to, from, bytes } => {
                    self.local.copy_within(from as usize..(from + bytes) as usize, to as usize);
                }
                Op::Branch { target } => self.branch(target)?,
                Op::BranchIf { predicate, when, target } => {
                    if (self.get(predicate) & 1 == 1) == when {
                        self.branch(target)?;
                    }
                }
                Op::Call { function } => {
                    // A function has one set of registers, not one for each call.
                    if self.calls.iter().any(|&(active, _)| active == function) {
                        return violation(FaultKind::Trap, "recursion is not supported".into());
                    }
                    self.calls.push((function, self.next));
                    self.next = program.functions[function as usize];
                }
                Op::Return => match self.calls.pop() {
                    Some((_, caller)) => self.next = caller,
                    None => break State::Exited,
                },
                Op::Exit => break State::Exited,
                Op::Trap => return violation(FaultKind::Trap, "`trap` was executed".into()),
                Op::Barrier => break State::AtBarrier,
                Op::Shuffle(shuffle) => break State::AtShuffle(shuffle),
            }
        };
        Ok(())
    }

    fn branch(&mut self, target: u32) -> Result<(), Violation> {
        self.branches += 1;
        if self.branches > MAX_BRANCHES {
            let detail = format!("still running after {MAX_BRANCHES} branches");
            return violation(FaultKind::Trap, detail);
        }
        self.next = target;
        Ok(())
    }
}
