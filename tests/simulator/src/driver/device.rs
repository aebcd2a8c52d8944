//! Devices and what they report.

use super::status::{INVALID_DEVICE, NO_DEVICE, NOT_INITIALIZED};
use super::{Status, call};
use crate::config::CONFIG;
use crate::fault::{Failure, Outcome, fault, require};
use crate::ffi::Out;
use crate::machine::Machine;

/// The shared memory that a block has without asking for more.
pub const DEFAULT_SHARED_BYTES: u32 = 48 << 10;

/// The most shared memory that a block can ask for.
pub fn largest_shared_bytes() -> u32 {
    match CONFIG.architecture {
        ..80 => 64 << 10,
        80 | 87 => 163 << 10,
        90..120 => 227 << 10,
        _ => 99 << 10,
    }
}

fn require_initialised(machine: &Machine) -> Outcome {
    if machine.initialised {
        Ok(())
    } else {
        Err(Failure::error(NOT_INITIALIZED, "cuInit has not succeeded"))
    }
}

pub fn index(machine: &Machine, device: i32) -> Outcome<usize> {
    require_initialised(machine)?;
    let index = usize::try_from(device).ok().filter(|&index| index < CONFIG.devices);
    index.ok_or_else(|| Failure::error(INVALID_DEVICE, format!("there is no device {device}")))
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: u32) -> Status {
    call("cuInit", |machine| {
        if CONFIG.devices == 0 {
            return Err(Failure::error(NO_DEVICE, "the machine has no device"));
        }
        machine.initialised = true;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<i32>) -> Status {
    call("cuDriverGetVersion", |_| version.set(CONFIG.driver_version))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out<i32>) -> Status {
    call("cuDeviceGetCount", |machine| {
        require_initialised(machine)?;
        count.set(CONFIG.devices as i32)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<i32>, ordinal: i32) -> Status {
    call("cuDeviceGet", |machine| device.set(index(machine, ordinal)? as i32))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetName(name: Out<u8>, room: i32, device: i32) -> Status {
    call("cuDeviceGetName", |machine| {
        index(machine, device)?;
        require!(room > 0, Argument, "no room for the name");
        let mut text = format!("CUDA simulator (sm_{})", CONFIG.architecture);
        text.truncate(room as usize - 1);
        name.write_text(&text)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, device: i32) -> Status {
    call("cuDeviceGetUuid_v2", |machine| uuid.set([1 + index(machine, device)? as u8; 16]))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: Out<u64>, device: i32) -> Status {
    call("cuDeviceTotalMem_v2", |machine| {
        index(machine, device)?;
        bytes.set(CONFIG.memory)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<u32>, attribute: u32, device: i32) -> Status {
    call("cuDeviceGetAttribute", |machine| {
        index(machine, device)?;
        value.set(match attribute {
            1..=3 => 1024,                       // threads of a block: in all, along x, along y
            4 => 64,                             // threads of a block along z
            5 => i32::MAX as u32,                // blocks along x
            6 | 7 => 65_535,                     // blocks along y and z
            8 => DEFAULT_SHARED_BYTES,           // shared memory of a block
            9 => 64 << 10,                       // constant memory
            10 => 32,                            // warp size
            12 | 82 => 64 << 10,                 // registers of a block and of a multiprocessor
            13 | 36 => 1_000_000,                // core and memory clocks, in kHz
            16 => CONFIG.multiprocessors,        // multiprocessors
            17 | 18 | 20 | 83 | 95 => 0,         // watchdog, integrated, mode, managed, cooperative
            31 | 41 => 1,                        // concurrent kernels, unified addresses
            37 => 256,                           // memory bus width
            38 => 4 << 20,                       // L2 cache
            39 => 2048,                          // threads of a multiprocessor
            75 => CONFIG.architecture / 10,      // compute capability, major
            76 => CONFIG.architecture % 10,      // compute capability, minor
            81 => largest_shared_bytes() + 1024, // shared memory of a multiprocessor
            88 => 0,                             // access to pageable host memory
            97 => largest_shared_bytes(),        // shared memory of a block that opts in
            106 => 32,                           // blocks of a multiprocessor
            115 => CONFIG.pools.into(),          // stream-ordered allocation
            _ => return Err(fault!(Unmodelled, "device attribute {attribute}")),
        })
    })
}
