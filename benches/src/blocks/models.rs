//! The blocks of DMRG's tensors under abelian symmetries. A bond's states are spread as a Gaussian over
//! the charges.

use anyhow::Result;
use cutensor::{BlockSparseDescriptor, DType};

/// The particle number, from half filling, and twice the spin.
type Charge = [i32; 2];

/// The charge and the extent of each section of an axis.
type Leg = [(Charge, usize)];

pub struct Model {
    pub name: &'static str,
    /// Twice the variance of each charge on a bond; 0 if it does not vary.
    widths: [f64; 2],
    site: &'static Leg,
    operator: &'static Leg,
}

/// No state has a charge beyond this.
const REACH: i32 = 12;

impl Model {
    /// A spin chain with U(1), and a Hubbard cylinder of width 4 with U(1)×U(1).
    pub const ALL: [Self; 2] = [
        Self {
            name: "Heisenberg",
            widths: [0.0, 14.0],
            site: &[([0, 1], 1), ([0, -1], 1)],
            operator: &[([0, 0], 3), ([0, 2], 1), ([0, -2], 1)],
        },
        Self {
            name: "Hubbard",
            widths: [6.0, 9.0],
            site: &[([-1, 0], 1), ([0, 1], 1), ([0, -1], 1), ([1, 0], 1)],
            operator: &[([0, 0], 2), ([1, 1], 4), ([1, -1], 4), ([-1, 1], 4), ([-1, -1], 4)],
        },
    ];

    /// L, ψ, W and R, with about `states` on each bond.
    pub fn tensors(&self, states: usize) -> Result<[BlockSparseDescriptor; 4]> {
        let charges = || {
            (-REACH..=REACH)
                .flat_map(|n| (-REACH..=REACH).map(move |s| [n, s]))
                .filter(|[n, s]| (n + s) % 2 == 0)
        };
        let weight = |charge: Charge| -> f64 {
            charge
                .iter()
                .zip(self.widths)
                .filter(|(it, _)| **it != 0)
                .map(|(it, width)| (-f64::from(it * it) / width).exp())
                .product()
        };
        let total: f64 = charges().map(weight).sum();
        let sections =
            charges().map(|it| (it, (states as f64 * weight(it) / total).round() as usize));
        let bond = &Vec::from_iter(sections.filter(|&(_, extent)| extent > 0))[..];
        let Self { site, operator, .. } = *self;
        Ok([
            conserving(&[(operator, 1), (bond, -1), (bond, 1)])?,
            conserving(&[(bond, 1), (site, 1), (site, 1), (bond, -1)])?,
            conserving(&[(operator, -1), (site, 1), (site, -1), (operator, 1)])?,
            conserving(&[(operator, 1), (bond, 1), (bond, -1)])?,
        ])
    }
}

/// The tensor with every block whose charges, each times its leg's sign, add up to nothing.
fn conserving(legs: &[(&Leg, i32)]) -> Result<BlockSparseDescriptor> {
    let mut blocks = vec![(vec![], [0, 0])];
    for &(leg, sign) in legs {
        let longer = |(place, [n, s]): (Vec<usize>, Charge)| {
            leg.iter().enumerate().map(move |(at, (it, _))| {
                ([&place[..], &[at]].concat(), [n + sign * it[0], s + sign * it[1]])
            })
        };
        blocks = blocks.into_iter().flat_map(longer).collect();
    }
    let sections = legs.iter().map(|(leg, _)| Vec::from_iter(leg.iter().map(|it| it.1)));
    Ok(BlockSparseDescriptor::new(
        sections,
        blocks.iter().filter(|it| it.1 == [0, 0]).map(|it| &it.0),
        DType::F64,
    )?)
}
