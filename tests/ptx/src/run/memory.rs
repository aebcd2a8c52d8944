//! Checked loads and stores in every state space.

use std::ops::Range;

use super::profile::Profile;
use super::races::{Clock, GlobalShadow, Shadow, Touch};
use super::thread::Thread;
use super::{Violation, violation};
use crate::program::{Access, Program, Space, Storage, VARIABLE_TAG, Variable, WINDOW_BITS};
use crate::{FaultKind, GlobalMemory, Launch, Report};

/// Four 64-bit elements.
const MAX_ACCESS_BYTES: usize = 32;

pub(super) struct Memory<'a> {
    pub clock: Clock,
    program: &'a Program,
    parameters: Vec<u8>,
    global: &'a mut dyn GlobalMemory,
    global_shadow: GlobalShadow,
    /// The static variables, then the dynamic array.
    shared: Vec<u8>,
    shared_shadow: Vec<Shadow>,
    profile: Option<Profile>,
}

impl<'a> Memory<'a> {
    pub fn new(
        program: &'a Program,
        launch: &Launch,
        parameters: Vec<u8>,
        global: &'a mut dyn GlobalMemory,
    ) -> Self {
        let shared_bytes = program.shared_bytes + launch.dynamic_shared_bytes as usize;
        Self {
            clock: Clock::default(),
            program,
            parameters,
            global,
            global_shadow: GlobalShadow::default(),
            shared: vec![0; shared_bytes],
            shared_shadow: vec![Shadow::default(); shared_bytes],
            profile: launch.profile.then(Profile::default),
        }
    }

    /// Marks the point up to which the lanes of a warp ran together.
    pub fn finish_warp(&mut self) {
        if let Some(profile) = &mut self.profile {
            profile.finish_warp();
        }
    }

    pub fn report(&self) -> Report {
        self.profile.as_ref().map(Profile::report).unwrap_or_default()
    }

    pub fn load(&mut self, thread: &mut Thread, access: &Access) -> Result<(), Violation> {
        let width = usize::from(access.element_bytes);
        // Slack at the end lets every element be read as a whole word.
        let mut buffer = [0; MAX_ACCESS_BYTES + 8];
        let touch = if access.non_coherent { Touch::NonCoherentRead } else { Touch::Read };
        self.transfer(thread, access, touch, &mut buffer[..width * usize::from(access.elements)])?;
        let unused = 64 - 8 * width;
        for (index, &register) in access.registers[..access.elements.into()].iter().enumerate() {
            let word = buffer[index * width..].first_chunk().expect("the buffer has slack");
            let raised = u64::from_le_bytes(*word) << unused;
            let value =
                if access.signed { (raised as i64 >> unused) as u64 } else { raised >> unused };
            thread.set(register, value);
        }
        Ok(())
    }

    pub fn store(&mut self, thread: &mut Thread, access: &Access) -> Result<(), Violation> {
        let width = usize::from(access.element_bytes);
        let mut buffer = [0; MAX_ACCESS_BYTES + 8];
        for (index, &register) in access.registers[..access.elements.into()].iter().enumerate() {
            buffer[index * width..][..8].copy_from_slice(&thread.get(register).to_le_bytes());
        }
        let bytes = &mut buffer[..width * usize::from(access.elements)];
        self.transfer(thread, access, Touch::Write, bytes)
    }

    pub fn maximum(&mut self, thread: &mut Thread, access: &Access) -> Result<(), Violation> {
        let (mut old, [result, operand, ..]) = ([0; 8], access.registers);
        self.transfer(thread, access, Touch::Read, &mut old)?;
        let address = thread.get(access.base).wrapping_add_signed(access.offset.into());
        let greatest = i64::from_le_bytes(old).max(thread.get(operand) as i64);
        if let Err(why) = self.global.write(address, &greatest.to_le_bytes()) {
            return violation(
                FaultKind::OutOfBounds,
                format!("atomic write at {address:#x}: {why}"),
            );
        }
        thread.set(result, u64::from_le_bytes(old));
        Ok(())
    }

    fn transfer(
        &mut self,
        thread: &mut Thread,
        access: &Access,
        touch: Touch,
        bytes: &mut [u8],
    ) -> Result<(), Violation> {
        let mut address = thread.get(access.base).wrapping_add_signed(access.offset.into());
        if access.space == Space::Shared {
            // Shared addresses are often computed in 32-bit registers.
            address &= 0xFFFF_FFFF;
        }
        let length = bytes.len();
        if address & (length as u64 - 1) != 0 {
            let detail = format!("{touch} of {length} bytes at {address:#x}");
            return violation(FaultKind::Misaligned, detail);
        }
        if matches!(access.space, Space::Generic | Space::Global) {
            if address < VARIABLE_TAG {
                return self.transfer_global(thread, address, touch, bytes);
            }
            address -= VARIABLE_TAG;
        }
        let (variable, range) = self.locate(access.space, address, touch, length)?;
        let stored = match variable.storage {
            Storage::Thread => &mut thread.local[range],
            Storage::Shared | Storage::DynamicShared => {
                let shadow = &mut self.shared_shadow[range.clone()];
                self.clock.touch_shared(shadow, thread.index, touch).map_err(|(kind, why)| {
                    let offset = address - variable.address;
                    let detail = format!("{touch} of byte {offset} of `{}`, {why}", variable.name);
                    Violation { kind, detail }
                })?;
                if let Some(profile) = &mut self.profile {
                    profile.record(thread, Space::Shared, address, length);
                }
                &mut self.shared[range]
            }
            Storage::Table | Storage::KernelParameter if touch == Touch::Write => {
                let detail = format!("write to read-only `{}`", variable.name);
                return violation(FaultKind::OutOfBounds, detail);
            }
            Storage::KernelParameter => &mut self.parameters[range],
            Storage::Table => {
                bytes.copy_from_slice(&self.program.tables[range]);
                return Ok(());
            }
        };
        match touch {
            Touch::Write => stored.copy_from_slice(bytes),
            _ => bytes.copy_from_slice(stored),
        }
        Ok(())
    }

    fn transfer_global(
        &mut self,
        thread: &Thread,
        address: u64,
        touch: Touch,
        bytes: &mut [u8],
    ) -> Result<(), Violation> {
        let length = bytes.len();
        let fail = |kind, why: String| Violation {
            kind,
            detail: format!("{touch} of {length} bytes at {address:#x}, {why}"),
        };
        match touch {
            Touch::Write => self.global.write(address, bytes),
            _ => self.global.read(address, bytes),
        }
        .map_err(|why| fail(FaultKind::OutOfBounds, why))?;
        if let Some(profile) = &mut self.profile {
            profile.record(thread, Space::Global, address, length);
        }
        self.clock
            .touch_global(self.global_shadow.bytes(address, length), thread.index, touch)
            .map_err(|why| fail(FaultKind::GlobalRace, why))
    }

    /// The variable that holds `length` bytes at `address`, and their place in its storage.
    fn locate(
        &self,
        space: Space,
        address: u64,
        touch: Touch,
        length: usize,
    ) -> Result<(&'a Variable, Range<usize>), Violation> {
        let index = ((address >> WINDOW_BITS) as usize).wrapping_sub(1);
        let variable = self.program.variables.get(index);
        let Some(variable) = variable.filter(|v| space == Space::Generic || space == v.space)
        else {
            let detail = format!("{touch} at {address:#x}, in no variable of space {space:?}");
            return violation(FaultKind::OutOfBounds, detail);
        };
        let (start, size) = match variable.storage {
            Storage::DynamicShared => {
                (self.program.shared_bytes, self.shared.len() - self.program.shared_bytes)
            }
            _ => (variable.start, variable.bytes),
        };
        let offset = address as i64 - variable.address as i64;
        if offset < 0 || offset as usize + length > size {
            let name = &variable.name;
            let detail =
                format!("{touch} of {length} bytes at byte {offset} of `{name}`, which has {size}");
            return violation(FaultKind::OutOfBounds, detail);
        }
        let start = start + offset as usize;
        Ok((variable, start..start + length))
    }
}
