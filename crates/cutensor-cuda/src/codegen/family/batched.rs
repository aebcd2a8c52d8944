//! Batched GEMM on tiny matrices, which is bound by memory and not by arithmetic.
//!
//! A block copies the factors of a group of products into shared memory, reading in memory order,
//! and each thread then computes whole elements of the results, in the output's order. A tile has
//! one line for each summed point, holding that point of every row (or column) of the group.

use std::cmp::Reverse;

use cutensor_core::Result;

use super::product::Product;
use super::{BANK_ROW_BYTES, Machine, THREADS};
use crate::codegen::Kernel;
use crate::codegen::axes::{dense_strides, memory_order, size};
use crate::codegen::expression::{element_type, value_type};
use crate::codegen::lanes::Lanes;
use crate::codegen::variation::Choice;
use crate::codegen::writer::{Emit, Writer, emit};

/// The elements of each factor that a thread fetches, by default.
const TURNS: usize = 4;
/// The most shared memory for one factor, leaving room under 48 KiB for the other and for padding.
const MAX_TILE_BYTES: usize = 16 * 1024;

/// Products that reuse their elements, with each matrix in one piece. If the batch is the fastest
/// axis, the row family already coalesces every access.
pub(super) fn suits(product: &Product) -> bool {
    let is_batch =
        |axis: Option<usize>| axis.is_some_and(|axis| product.batch_axes.contains(&axis));
    product.is_tiny_batch()
        && product.sides().iter().all(|&side| side > 1)
        && !product.factors.iter().any(|factor| is_batch(memory_order(factor.strides).pop()))
}

pub(super) fn choices(product: &Product, machine: Machine) -> Vec<Choice> {
    // With less than a block for each multiprocessor, any shape takes the time of a launch.
    if size(product.nest, &product.batch_axes) < machine.multiprocessors * group(product, TURNS) {
        return vec![];
    }
    let fits = |turns: &usize| turns * THREADS * product.cell_type().size() <= MAX_TILE_BYTES;
    let turns = [2 * TURNS, TURNS / 2].into_iter().filter(fits);
    turns.map(Choice::ElementsPerThread).chain([Choice::Untiled]).collect()
}

/// The products of a block whose threads each fetch `turns` elements of a factor.
fn group(product: &Product, turns: usize) -> usize {
    let [rows, columns] = product.sides();
    turns * THREADS / product.nest.reduced_size().next_power_of_two() / rows.max(columns)
}

pub(super) fn generate(product: &Product, choice: Option<Choice>) -> Result<Kernel> {
    let turns = if let Some(Choice::ElementsPerThread(turns)) = choice { turns } else { TURNS };
    let (nest, [rows, columns]) = (product.nest, product.sides());
    let batch = size(nest, &product.batch_axes);
    let lines = nest.reduced_size().next_power_of_two();
    let group = group(product, turns);
    let cell = value_type(product.cell_type());
    // The padding puts the lines that are written together in different banks.
    let pitch =
        turns * THREADS / lines + (BANK_ROW_BYTES / product.cell_type().size() / lines).max(1);

    let mut writer = Writer::new(nest, batch.div_ceil(group));
    let group_size = writer.size("group", group);
    emit!(writer, "const Index first = block * {group_size};");
    emit!(
        writer,
        "const Index items = min({group_size}, {} - first);",
        writer.size("batch", batch)
    );
    for side in 0..2 {
        emit!(writer, "__shared__ {cell} tile{side}[{lines} * {pitch}];");
        fetch(&mut writer, product, side, pitch, turns);
    }
    for (side, factor) in product.factors.iter().enumerate() {
        let (fetched, cell) = (format!("fetched{side}[turn]"), format!("cells{side}[turn]"));
        writer.unrolled("turn", turns, |writer| {
            writer.block(&format!("if ({cell} >= 0)"), |writer| {
                factor.assign(writer, &fetched, &format!("tile{side}[{cell}]"));
            });
        });
    }
    writer.line("__syncthreads();");

    let result_axes: Vec<usize> =
        (0..nest.kept_rank()).filter(|axis| !product.batch_axes.contains(axis)).collect();
    let result = writer.divisor("result", rows * columns);
    writer.line("#pragma unroll 1");
    let elements = format!(
        "for (Index element = threadIdx.x; element < items * {result}.value; element += THREADS)"
    );
    writer.block(&elements, |writer| {
        writer.line("Index item = element;");
        writer.split(&format!("peel(item, {result})"), &result_axes, Lanes::SINGLE);
        writer.split("first + item", &product.batch_axes, Lanes::SINGLE);
        emit!(writer, "{cell} total = {{}};");
        let [x, y] = [0, 1].map(|side| {
            format!("(tile{side} + ({}))[line * {pitch}]", place(writer, product, side))
        });
        let depth = writer.size("depth", nest.reduced_size());
        let sum = product.multiply_add(&x, &y, "total");
        writer.unrolled("line", lines, |writer| {
            emit!(writer, "if (line <= {} || line < {depth}) total = {sum};", lines / 2);
        });
        product.epilogue(writer, Lanes::SINGLE, "total");
    });
    writer.finish(format!("batched kernel, {group} tiny products for each block"), THREADS, 1)
}

/// The place within a line of the current row or column of product `item`.
fn place(writer: &mut Writer, product: &Product, side: usize) -> String {
    let length = writer.size(&format!("side{side}"), product.sides()[side]);
    let strides = dense_strides(product.nest, &product.factors[side].free_axes);
    format!("item * {length} + {}", writer.offset(&format!("place{side}"), &strides))
}

/// Loads the thread's elements of one factor, and notes the cell of each that exists.
fn fetch(writer: &mut Writer, product: &Product, side: usize, pitch: usize, turns: usize) {
    let (nest, factor) = (product.nest, &product.factors[side]);
    // A summed axis that the factor lacks still needs its lines.
    let mut axes = [&product.summed_axes[..], &factor.free_axes].concat();
    axes.sort_by_key(|&axis| Reverse(factor.strides[axis].unsigned_abs()));

    let kind = element_type(nest.inputs()[factor.input].dtype());
    emit!(writer, "{kind} fetched{side}[{turns}] = {{}};");
    emit!(writer, "int cells{side}[{turns}];");
    writer.unrolled("turn", turns, |writer| {
        writer.line("Index item = turn * THREADS + threadIdx.x;");
        let matrix = writer.divisor(&format!("matrix{side}"), size(nest, &axes));
        writer.split(&format!("peel(item, {matrix})"), &axes, Lanes::SINGLE);
        writer.split("first + item", &product.batch_axes, Lanes::SINGLE);
        emit!(writer, "if (item < items) fetched{side}[turn] = {};", writer.load(factor.input));
        let line = writer.offset("line", &dense_strides(nest, &product.summed_axes));
        emit!(
            writer,
            "cells{side}[turn] = item < items ? (int)(({line}) * {pitch} + {}) : -1;",
            place(writer, product, side)
        );
    });
}
