//! Calls that the header forbids. They are only planned, never run.
//!
//! Routing sends none of these. The answers show what it is protecting against.

use cutensor_core::DType;
use cutensor_sys::{Version, cutensorOperator_t as Operator};

use super::trial::{ACCEPTED, Formula, REFUSED, verdict};
use super::{Affects, Probes, layout};

// Releases 2.4.1, 2.7.0 and 2.8.1 have been recorded on hardware; `docs/simulator.md` has the sources.
const ZERO_STRIDES_FROM: Version = Version::new(2, 6, 0);
const REPEATED_MODES_FROM: Version = Version::new(2, 4, 0);
/// Earlier releases accept the operator and ignore it.
const CONJUGATED_C_REFUSED_FROM: Version = Version::new(2, 8, 0);

impl Probes<'_> {
    pub(super) fn broken_rules(&mut self) {
        let release = self.trial.release();
        let accepted_from = |first| if release >= first { ACCEPTED } else { REFUSED };
        let (m, k) = (0, 2);
        let layouts = [
            ("with a zero stride", [8, 8], [1, 0], [k, m], accepted_from(ZERO_STRIDES_FROM)),
            ("with a negative stride", [8, 8], [1, -8], [k, m], REFUSED),
            ("with overlapping strides", [8, 8], [1, 1], [k, m], REFUSED),
            ("with an extent of 0", [0, 8], [1, 8], [k, m], REFUSED),
            ("with extents that disagree", [4, 8], [1, 4], [k, m], REFUSED),
            ("with a repeated mode", [8, 8], [1, 8], [m, m], accepted_from(REPEATED_MODES_FROM)),
        ];
        for (question, extents, strides, modes, assumed) in layouts {
            self.plans(question, Formula::Contraction, assumed, |call| {
                call.operands[0].layout = layout(&extents, &strides, &modes)?;
                Ok(())
            });
        }
        let assumed = if release < CONJUGATED_C_REFUSED_FROM { ACCEPTED } else { REFUSED };
        self.ask("contract: with a conjugated C", assumed, Affects::Routes, |trial| {
            let mut call = trial.call(Formula::Contraction, DType::ComplexF32)?;
            call.operands[2].operator = Operator::CUTENSOR_OP_CONJ;
            verdict(trial.plan(&call, usize::MAX))
        });
    }
}
