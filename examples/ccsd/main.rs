//! Coupled cluster with singles and doubles (CCSD), from the integrals in an FCIDUMP file.
//!
//! ```text
//! cargo run --release --example ccsd -- examples/ccsd/water.fcidump
//! ```
//!
//! The reference fills the file's first orbitals. It runs on a GPU if there is one.

mod equations;
mod fcidump;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use cutensor::{DType, Device, Tensor, TensorView, einsum};

use fcidump::Integrals;

const TOLERANCE: f64 = 1e-9;
const MOST_ITERATIONS: usize = 200;

/// The CCSD energy of a molecule, in hartrees.
#[derive(Parser)]
struct Arguments {
    /// The integrals, over restricted orbitals
    fcidump: PathBuf,
}

fn main() -> Result<()> {
    let (path, device) = (Arguments::parse().fcidump, Device::auto());
    let read = || fcidump::parse(&std::fs::read_to_string(&path)?);
    let integrals = read().with_context(|| format!("cannot read {}", path.display()))?;
    println!("{} orbitals on {device} ({})", integrals.orbitals, device.description());
    let [reference, total] = Molecule::new(&device, &integrals)?.energies()?;
    println!("reference energy: {reference:.10}");
    println!("correlation energy: {:.10}", total - reference);
    println!("CCSD energy: {total:.10}");
    Ok(())
}

/// Integrals over spin orbitals, the occupied first.
struct Molecule {
    device: Device,
    occupied: usize,
    core_energy: f64,
    identity: Tensor,
    h: Tensor,
    /// ⟨pq‖rs⟩.
    g: Tensor,
}

impl Molecule {
    fn new(device: &Device, integrals: &Integrals) -> Result<Self> {
        let &Integrals { orbitals: n, electrons, core_energy, ref one, ref two } = integrals;
        let mut spin_orbitals: Vec<_> = (0..2 * n).collect();
        spin_orbitals.sort_by_key(|at| at % n >= electrons[at / n]);
        // Takes a spin and an orbital to its spin orbital.
        let rows =
            spin_orbitals.iter().flat_map(|&own| (0..2 * n).map(move |at| f64::from(at == own)));
        let u = &Tensor::from_slice(device, &[2 * n, 2, n], &Vec::from_iter(rows))?;
        let (one, two) =
            (Tensor::from_slice(device, &[n; 2], one)?, Tensor::from_slice(device, &[n; 4], two)?);
        let direct = einsum("Pxp,Rxr,Qyq,Sys,prqs->PQRS", [u, u, u, u, &two])?;
        Ok(Self {
            device: device.clone(),
            occupied: electrons[0] + electrons[1],
            core_energy,
            identity: einsum("Pxp,Qxp->PQ", [u, u])?,
            h: einsum("Pxp,Qxq,pq->PQ", [u, u, &one])?,
            g: einsum("pqrs", [&direct])?.plus(-1, "pqsr->pqrs", [&direct])?,
        })
    }

    /// The part of `tensor` whose axes are each occupied (`o`), virtual (`v`) or whole.
    fn block<'a>(&self, tensor: &'a Tensor, spaces: &str) -> cutensor::Result<TensorView<'a>> {
        spaces.chars().enumerate().try_fold(tensor.view(), |view, (axis, space)| match space {
            'o' => view.narrow(axis, 0, self.occupied),
            'v' => view.narrow(axis, self.occupied, tensor.extents()[axis] - self.occupied),
            _ => Ok(view),
        })
    }

    /// The energies of the reference and of CCSD, by Jacobi iteration.
    fn energies(&self) -> Result<[f64; 2]> {
        let (device, n, o) = (&self.device, self.h.extents()[0], self.occupied);
        let levels =
            einsum("pp->p", [&self.h])?.plus(1, "pipi->p", [self.block(&self.g, ":o:o")?])?;
        let (levels, v) = (levels.to_vec::<f64>()?, n - o);
        let gap = |i: usize, a: usize| levels[i] - levels[o + a];
        let singles: Vec<_> = (0..v * o).map(|at| 1.0 / gap(at % o, at / o)).collect();
        let doubles = (0..o * o * v * v)
            .map(|at| 1.0 / (gap(at / v / v / o, at / v % v) + gap(at / v / v % o, at % v)));
        let singles = Tensor::from_slice(device, &[v, o], &singles)?;
        let doubles = Tensor::from_slice(device, &[o, o, v, v], &Vec::from_iter(doubles))?;

        let mut t1 = Tensor::zeros(device, &[n, n], DType::F64)?;
        let mut t2 = Tensor::zeros(device, doubles.extents(), DType::F64)?;
        let mut reference = None;
        for iteration in 1..=MOST_ITERATIONS {
            let start = Instant::now();
            let [energy, r1, r2] = equations::residuals(self, &t1, &t2)?;
            let energy = self.core_energy + energy.to_vec::<f64>()?[0];
            let reference = *reference.get_or_insert(energy);
            let squares = einsum("ai,ai", [&r1, &r1])?.plus(0.25, "ijab,ijab", [&r2, &r2])?;
            let (residual, seconds) =
                (squares.to_vec::<f64>()?[0].sqrt(), start.elapsed().as_secs_f64());
            println!(
                "iteration {iteration}: energy {energy:.10}, residual {residual:.1e}, {seconds:.6} s"
            );
            ensure!(
                residual.is_finite(),
                "the iteration diverged; are the file's first orbitals the occupied ones?"
            );
            if residual < TOLERANCE {
                return Ok([reference, energy]);
            }
            let amplitudes = t1.view_mut().narrow(0, o, v)?.narrow(1, 0, o)?;
            device.einsum_into("ai,ai->ai", [r1.view(), singles.view()], amplitudes, 1, 1)?;
            t2 = t2.plus(1, "...,...", [&r2, &doubles])?;
        }
        bail!("there is no convergence in {MOST_ITERATIONS} iterations")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `cargo xtask compare ccsd` makes these files with PySCF, and prints its energies.
    const WATER: &str = include_str!("water.fcidump");
    const RADICAL: &str = include_str!("hydroxyl.fcidump");

    fn check_energies(device: &Device, text: &str, pyscf: [f64; 2]) {
        let found =
            Molecule::new(device, &fcidump::parse(text).unwrap()).unwrap().energies().unwrap();
        assert!(found.iter().zip(pyscf).all(|(found, it)| (found - it).abs() < 1e-8), "{found:?}");
    }

    #[test]
    fn energies_are_pyscfs() {
        check_energies(&Device::cpu(), WATER, [-74.962_827_816_5, -75.012_109_342_8]);
        check_energies(&Device::cpu(), RADICAL, [-74.361_561_957_9, -74.387_184_342_2]);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn two_electrons_on_hardware() {
        check_two_electrons(&Device::cuda(0).unwrap());
    }

    #[test]
    fn two_electrons_on_the_cpu() {
        check_two_electrons(&Device::cpu());
    }

    const PAIR: &str = "&FCI NORB=2,NELEC=2,MS2=0,\n ORBSYM=1,5,\n&END\n\
        0.6 1 1 1 1\n0.02 2 1 2 1\n0.5 2 2 1 1\n0.7 2 2 2 2\n-1.25 1 1 0 0\n-0.5 2 2 0 0\n0.75 0 0 0 0\n";

    /// CCSD is exact for two electrons, and here only two determinants mix.
    fn check_two_electrons(device: &Device) {
        let (lower, upper) = (0.75 - 2.5 + 0.6, 0.75 - 1.0 + 0.7);
        let exact = (lower + upper) / 2.0 - f64::hypot((upper - lower) / 2.0, 0.02);
        check_energies(device, PAIR, [lower, exact]);
    }

    #[test]
    fn files_may_be_as_other_programs_write_them() {
        let variants = [
            format!("\u{feff}\n{}", PAIR.replace('\n', "\r\n")),
            PAIR.to_lowercase().replace("&end", " /").replace("norb=", "norb = "),
            PAIR.replace("0.6 1", " 6.0D-01\t1").replace("MS2=0", "UHF=.FALSE."),
            format!("{PAIR}\n0.02 1 2 1 2\n-0.65 1 0 0 0\n"),
        ];
        for text in variants {
            assert_eq!(fcidump::parse(&text).unwrap(), fcidump::parse(PAIR).unwrap(), "{text}");
        }
    }

    #[test]
    fn mistakes_name_their_line() {
        for (old, new, expected) in [
            ("0.5 2 2 1 1", "0.5 2 3 1 1", "line 6, `0.5 2 3 1 1`: 3 is not one of the 2 orbitals"),
            ("0.5 2 2 1 1", "0.5 2 2 1", "line 6, `0.5 2 2 1`: it should have"),
            ("0.5 2 2 1 1", "nan 2 2 1 1", "line 6, `NAN 2 2 1 1`: NAN is not a number"),
            ("0.5 2 2 1 1", "0.5 2 0 1 1", "line 6, `0.5 2 0 1 1`: only the last"),
            ("0.5 2 2 1 1", "0.5 1 2 2 1", "line 6, `0.5 1 2 2 1`: line 5 has 0.02"),
            ("-1.25 1 1 0 0\n-0.5 2 2 0 0\n", "", "no one-electron integrals"),
            ("NORB=2,", "", "in the header: NORB is missing"),
            ("NORB=2", "NORB=4000", "NORB is 4000, and must be from 1 to 128"),
            ("NELEC=2", "NELEC=3", "NELEC = 3 cannot have MS2 = 0"),
            ("NELEC=2", "NELEC=6", "does not fit NORB = 2"),
            ("MS2=0", "IUHF=1", "unrestricted"),
            ("&END", "", "the header has no end"),
            ("&FCI", "", "does not start with &FCI"),
        ] {
            let error = format!("{:#}", fcidump::parse(&PAIR.replace(old, new)).unwrap_err());
            assert!(error.contains(expected), "{error}");
        }
    }
}
