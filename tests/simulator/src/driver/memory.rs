//! Allocating, filling and copying.

use super::context::context_of;
use super::status::INVALID_VALUE;
use super::{Status, call};
use crate::config::CONFIG;
use crate::fault::{Failure, Outcome, fault, require};
use crate::ffi::{In, Out};
use crate::machine::Machine;
use crate::machine::clock::{Clock, Stamp, Ticket};
use crate::machine::history::Access;
use crate::machine::table::Id;
use crate::machine::work::Work;

const LEGACY_STREAM: Id = 0;

fn allocate_now(
    machine: &mut Machine,
    address: Out<u64>,
    size: usize,
    device: Option<usize>,
) -> Outcome {
    machine.refuse_during_capture()?;
    if size == 0 {
        return Err(Failure::error(INVALID_VALUE, "an empty allocation"));
    }
    machine.counters.allocations += 1;
    address.set(machine.memory.allocate(size, device, None)?)
}

fn free_now(machine: &mut Machine, address: u64) -> Outcome {
    if address == 0 {
        return Ok(());
    }
    let device = machine.current_device()?;
    machine.refuse_during_capture()?;
    // The driver waits for the device first, except for memory from a pool.
    if machine.memory.whole(address)?.born.is_none() {
        machine.synchronise_device(device)?;
    }
    let on_host = Stamp { timeline: 0, time: 0 };
    let ticket = Ticket { stamp: on_host, after: Clock::default(), device, name: machine.call };
    machine.memory.free(address, &ticket, &machine.host)
}

fn fill(machine: &mut Machine, address: u64, pattern: &[u8], count: usize, stream: Id) -> Outcome {
    let stream = machine.stream(stream)?;
    machine.enqueue(stream, Work::Fill { address, pattern: pattern.to_vec(), count })
}

fn copy(machine: &mut Machine, to: u64, from: u64, len: usize, stream: Id) -> Outcome {
    let stream = machine.stream(stream)?;
    machine.enqueue(stream, Work::Copy { to, from, len })
}

/// Pageable memory is staged before the call returns, so that cannot be captured.
fn upload(machine: &mut Machine, to: u64, from: In<u8>, len: usize, stream: Id) -> Outcome {
    if len == 0 || machine.memory.is_pinned(from.address()) {
        return copy(machine, to, from.address(), len, stream);
    }
    let stream = machine.stream(stream)?;
    let ticket = machine.ticket(stream)?;
    let bytes = machine.memory.note(to, len, Access::Write, &ticket, &machine.host)?;
    bytes.copy_from_slice(&from.read(len)?);
    Ok(())
}

/// A copy to pageable memory returns only when it is done.
fn download(machine: &mut Machine, to: Out<u8>, from: u64, len: usize, stream: Id) -> Outcome {
    if len == 0 || machine.memory.is_pinned(to.address()) {
        return copy(machine, to.address(), from, len, stream);
    }
    let stream = machine.stream(stream)?;
    let ticket = machine.ticket(stream)?;
    to.write(machine.memory.note(from, len, Access::Read, &ticket, &machine.host)?)?;
    machine.synchronise(&machine.streams.get(stream)?.clock.clone());
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<u64>, size: usize) -> Status {
    call("cuMemAlloc_v2", |machine| {
        allocate_now(machine, address, size, Some(machine.current_device()?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(address: Out<u64>, size: usize, _flags: u32) -> Status {
    call("cuMemHostAlloc", |machine| {
        machine.current_device()?;
        allocate_now(machine, address, size, None)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync(address: Out<u64>, size: usize, stream: Id) -> Status {
    call("cuMemAllocAsync", |machine| {
        require!(CONFIG.pools, Argument, "the device has no memory pools");
        let stream = machine.stream(stream)?;
        let ticket = machine.ticket(stream)?;
        if size == 0 {
            return address.set(0);
        }
        machine.counters.allocations += 1;
        address.set(machine.memory.allocate(size, Some(ticket.device), Some(ticket.stamp))?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> Status {
    call("cuMemFree_v2", |machine| free_now(machine, address))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(address: u64) -> Status {
    call("cuMemFreeHost", |machine| free_now(machine, address))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(address: u64, stream: Id) -> Status {
    call("cuMemFreeAsync", |machine| {
        if address == 0 {
            return Ok(());
        }
        let stream = machine.any_stream(stream)?;
        let ticket = machine.ticket(stream)?;
        machine.memory.free(address, &ticket, &machine.host)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) -> Status {
    call("cuMemGetInfo_v2", |machine| {
        free.set(CONFIG.memory - machine.memory.used_on(machine.current_device()?))?;
        total.set(CONFIG.memory)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuPointerGetAttribute(value: Out<u8>, attribute: u32, address: u64) -> Status {
    call("cuPointerGetAttribute", |machine| {
        let current = machine.current_device();
        let found = machine.memory.find(address, 1);
        let (base, allocation) =
            found.map_err(|failure| Failure::error(INVALID_VALUE, failure.message))?;
        let device = allocation.device.map_or(current, Ok)?;
        let memory_type: u32 = if allocation.device.is_some() { 2 } else { 1 };
        match attribute {
            1 => value.write(&context_of(device).to_ne_bytes()),
            2 => value.write(&memory_type.to_ne_bytes()),
            3 => value.write(&address.to_ne_bytes()),
            7 => value.write(&allocation.id.to_ne_bytes()),
            9 => value.write(&(device as i32).to_ne_bytes()),
            11 => value.write(&base.to_ne_bytes()),
            12 => value.write(&allocation.bytes.len().to_ne_bytes()),
            _ => Err(fault!(Unmodelled, "pointer attribute {attribute}")),
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8_v2(address: u64, value: u8, count: usize) -> Status {
    call("cuMemsetD8_v2", |machine| fill(machine, address, &[value], count, LEGACY_STREAM))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(address: u64, value: u8, count: usize, stream: Id) -> Status {
    call("cuMemsetD8Async", |machine| fill(machine, address, &[value], count, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD16Async(address: u64, value: u16, count: usize, stream: Id) -> Status {
    call("cuMemsetD16Async", |machine| fill(machine, address, &value.to_ne_bytes(), count, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD32Async(address: u64, value: u32, count: usize, stream: Id) -> Status {
    call("cuMemsetD32Async", |machine| fill(machine, address, &value.to_ne_bytes(), count, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyHtoD_v2(to: u64, from: In<u8>, len: usize) -> Status {
    call("cuMemcpyHtoD_v2", |machine| upload(machine, to, from, len, LEGACY_STREAM))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyHtoDAsync_v2(to: u64, from: In<u8>, len: usize, stream: Id) -> Status {
    call("cuMemcpyHtoDAsync_v2", |machine| upload(machine, to, from, len, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoH_v2(to: Out<u8>, from: u64, len: usize) -> Status {
    call("cuMemcpyDtoH_v2", |machine| {
        download(machine, to, from, len, LEGACY_STREAM)?;
        let stream = machine.stream(LEGACY_STREAM)?;
        machine.host.wait_for(&machine.streams.get(stream)?.clock);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoHAsync_v2(to: Out<u8>, from: u64, len: usize, stream: Id) -> Status {
    call("cuMemcpyDtoHAsync_v2", |machine| download(machine, to, from, len, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoD_v2(to: u64, from: u64, len: usize) -> Status {
    call("cuMemcpyDtoD_v2", |machine| copy(machine, to, from, len, LEGACY_STREAM))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, len: usize, stream: Id) -> Status {
    call("cuMemcpyDtoDAsync_v2", |machine| copy(machine, to, from, len, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyPeerAsync(
    to: u64,
    to_context: Id,
    from: u64,
    from_context: Id,
    len: usize,
    stream: Id,
) -> Status {
    call("cuMemcpyPeerAsync", |machine| {
        for (address, context) in [(to, to_context), (from, from_context)] {
            let owned = len == 0
                || machine.memory.find(address, len)?.1.device.map(context_of) == Some(context);
            require!(owned, Context, "{address:#x} is not in context {context:#x}");
        }
        // The call names both contexts, so it does not matter which is current.
        let stream = machine.any_stream(stream)?;
        machine.enqueue(stream, Work::Copy { to, from, len })
    })
}
