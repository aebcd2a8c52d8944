//! Two-site DMRG for the ground state of the open spin-1/2 Heisenberg chain, H = Σ Sᵢ·Sᵢ₊₁.
//!
//! ```text
//! cargo run --release --example dmrg -- 20
//! ```
//!
//! H conserves the total Sᶻ, a U(1) symmetry, so all tensors are block-sparse. Contractions run on a GPU if
//! there is one. The SVD and a small eigenproblem are faer's, on the host.

mod blocks;
mod lanczos;

use anyhow::Result;
use clap::Parser;
use cutensor::{BlockSparseDescriptor, DType, Device, Tensor};

use blocks::{Blocks, SPIN, einsum, pattern};

const TOLERANCE: f64 = 1e-11;
const MOST_SWEEPS: usize = 20;

/// The sections of the Hamiltonian's bond as a matrix product operator, and the up spins that the
/// operators to its left have added in each.
const CHANNELS: [usize; 3] = [3, 1, 1];
const CHARGES: [isize; 3] = [0, 1, -1];
const CHANNEL_COUNT: usize = 5;

/// The channel that has finished a term of H, and the one that has met none yet.
const FINISHED: usize = 0;
const WAITING: usize = 1;

/// The ground-state energy of the open spin-1/2 Heisenberg chain.
#[derive(Parser)]
struct Arguments {
    /// The length of the chain
    #[arg(default_value_t = 20, value_parser = clap::value_parser!(u16).range(2..))]
    sites: u16,
    /// The most states kept on a bond
    #[arg(long, default_value_t = 128, value_parser = clap::value_parser!(u16).range(1..))]
    bond: u16,
}

fn main() -> Result<()> {
    let Arguments { sites, bond } = Arguments::parse();
    let device = Device::auto();
    println!("{sites} sites on {device} ({})", device.description());
    let energy = ground_state_energy(&device, sites.into(), bond.into())?;
    println!("ground-state energy: {energy:.12}");
    Ok(())
}

fn ground_state_energy(device: &Device, sites: usize, most_states: usize) -> Result<f64> {
    let mut chain = Chain::neel(device, sites)?;
    let (mut energy, mut states) = (f64::INFINITY, 8);
    for sweep in 1..=MOST_SWEEPS {
        // Early sweeps only need to find the outline of the state, which few states do cheaply.
        states = most_states.min(2 * states);
        let previous = std::mem::replace(&mut energy, chain.sweep(states)?);
        println!("sweep {sweep}: up to {states} states, energy {energy:.12}");
        if (previous - energy).abs() < TOLERANCE * sites as f64 {
            break;
        }
    }
    Ok(energy)
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Right,
    Left,
}

/// A matrix product state, and the Hamiltonian as seen from each of its bonds.
struct Chain {
    /// Each site as (left bond, spin, right bond).
    sites: Vec<Blocks>,
    /// One site of the Hamiltonian, as (left channel, right channel, bra spin, ket spin).
    operator: Blocks,
    /// All that is left of the pair being optimised, as (bra bond, channel, ket bond); the nearest last.
    left: Vec<Blocks>,
    /// The same for its right.
    right: Vec<Blocks>,
}

impl Chain {
    /// Alternating spins, ready for the first pair to be optimised.
    fn neel(device: &Device, length: usize) -> Result<Self> {
        // One state, with half the spins to the left up, rounded up.
        let bond = |site: usize| [vec![0; site.div_ceil(2)], vec![1]].concat();
        let site = |site: usize| -> Result<Blocks> {
            let pattern = pattern(&bond(site), 1, &bond(site + 1))?;
            Ok(Blocks { pattern, values: Tensor::from_slice(device, &[1], &[1.0])? })
        };
        let end = |site: usize, channel: usize| -> Result<Blocks> {
            let (bond, ups) = (bond(site), site.div_ceil(2));
            let pattern = BlockSparseDescriptor::new(
                [&bond[..], &CHANNELS, &bond],
                [[ups, 0, ups]],
                DType::F64,
            )?;
            let values: Vec<f64> = (0..CHANNELS[0]).map(|at| f64::from(at == channel)).collect();
            Ok(Blocks { pattern, values: Tensor::from_slice(device, &[CHANNELS[0]], &values)? })
        };
        let mut chain = Self {
            sites: (0..length).map(site).collect::<Result<_>>()?,
            operator: heisenberg_operator(device)?,
            left: vec![end(0, WAITING)?],
            right: vec![end(length, FINISHED)?],
        };
        (2..length).rev().try_for_each(|site| chain.extend(site, Direction::Left))?;
        Ok(chain)
    }

    /// Optimises each pair from left to right and back, and gives the lowest energy met.
    fn sweep(&mut self, most_states: usize) -> Result<f64> {
        let last = self.sites.len() - 2;
        let mut energy = f64::INFINITY;
        for site in 0..last {
            energy = energy.min(self.optimise(site, Direction::Right, most_states)?);
            self.right.pop();
            self.extend(site, Direction::Right)?;
        }
        for site in (0..=last).rev() {
            energy = energy.min(self.optimise(site, Direction::Left, most_states)?);
            if site > 0 {
                self.left.pop();
                self.extend(site + 1, Direction::Left)?;
            }
        }
        Ok(energy)
    }

    /// Absorbs `site` into the environment that grows in `direction`.
    fn extend(&mut self, site: usize, direction: Direction) -> Result<()> {
        let (equation, environments) = match direction {
            Direction::Right => ("avb,asc,vwst,btd->cwd", &mut self.left),
            Direction::Left => ("cwd,asc,vwst,btd->avb", &mut self.right),
        };
        let (nearest, site) = (&environments[environments.len() - 1], &self.sites[site]);
        environments.push(einsum(equation, &[nearest, site, &self.operator, site], None)?);
        Ok(())
    }

    /// Replaces `site` and the next by the best pair for their environments.
    fn optimise(&mut self, site: usize, direction: Direction, most_states: usize) -> Result<f64> {
        let (left, right) = (&self.left[self.left.len() - 1], &self.right[self.right.len() - 1]);
        let (first, second, operator) = (&self.sites[site], &self.sites[site + 1], &self.operator);
        let all = pattern(first.bonds()[0], 2, second.bonds()[1])?;
        let pair = einsum("asb,btc->astc", &[first, second], Some(all.clone()))?;
        let equation = "aub,uvps,vwqt,cwd,bstd->apqc";
        let (plan, pattern) =
            blocks::plan(equation, &[left, operator, operator, right, &pair], Some(all))?;
        let (energy, values) = lanczos::lowest(pair.values, |state| {
            plan.run([&left.values, &operator.values, &operator.values, &right.values, state])
        })?;
        [self.sites[site], self.sites[site + 1]] =
            Blocks { pattern, values }.split(direction, most_states)?;
        Ok(energy)
    }
}

/// A bond's term is SᶻSᶻ + (S⁺S⁻ + S⁻S⁺)/2. The last three channels each carry half of one of those.
fn heisenberg_operator(device: &Device) -> Result<Blocks> {
    let identity = [1.0, 0.0, 0.0, 1.0];
    let (raise, lower, z) = ([0.0, 0.0, 1.0, 0.0], [0.0, 1.0, 0.0, 0.0], [-0.5, 0.0, 0.0, 0.5]);
    let mut dense = [[[0.0f64; 4]; CHANNEL_COUNT]; CHANNEL_COUNT];
    (dense[FINISHED][FINISHED], dense[WAITING][WAITING]) = (identity, identity);
    for (channel, (first, second, factor)) in
        (2..).zip([(z, z, 1.0), (raise, lower, 0.5), (lower, raise, 0.5)])
    {
        dense[WAITING][channel] = first.map(|element| factor * element);
        dense[channel][FINISHED] = second;
    }
    let extents = [CHANNEL_COUNT, CHANNEL_COUNT, 2, 2];
    let dense = Tensor::from_slice(device, &extents, dense.as_flattened().as_flattened())?;

    let all = (0..3 * 3 * 2 * 2).map(|at| [at / 12, at / 4 % 3, at / 2 % 2, at % 2]);
    let conserves =
        |&[v, w, bra, ket]: &[usize; 4]| CHARGES[w] - CHARGES[v] == bra as isize - ket as isize;
    let sections = [&CHANNELS[..], &CHANNELS, &SPIN, &SPIN];
    Blocks::of(dense, BlockSparseDescriptor::new(sections, all.filter(conserves), DType::F64)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The energies of chains short enough to solve by hand.
    fn check_short_chains(device: &Device) {
        for (sites, exact) in [(2, -0.75), (3, -1.0), (4, -0.75 - 0.75f64.sqrt())] {
            let energy = ground_state_energy(device, sites, 16).unwrap();
            assert!((energy - exact).abs() < 1e-10, "{sites} sites: {energy}");
        }
    }

    #[test]
    fn short_chains_on_the_cpu() {
        check_short_chains(&Device::cpu());
    }

    #[test]
    fn ten_sites_match_exact_diagonalisation() {
        let energy = ground_state_energy(&Device::cpu(), 10, 32).unwrap();
        assert!((energy + 4.258_035_207_283).abs() < 1e-9, "{energy}");
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn short_chains_on_hardware() {
        check_short_chains(&Device::cuda(0).unwrap());
    }
}
