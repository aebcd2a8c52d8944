//! The equations of spin-orbital CCSD. The singles are absorbed into the integrals, which leaves the
//! terms of CCD (Koch, Christiansen, Kobayashi, Jørgensen and Helgaker, Chem. Phys. Lett. 228, 233).

use cutensor::{Result, Tensor, einsum};

use crate::Molecule;

/// The electronic energy, and the residuals of the singles and of the doubles.
///
/// `t1` is square, with amplitudes in its virtual rows and occupied columns. `t2` is indexed `ijab`.
pub fn residuals(molecule: &Molecule, t1: &Tensor, t2: &Tensor) -> Result<[Tensor; 3]> {
    let Molecule { device: d, identity, h, g, .. } = molecule;
    let x = einsum("pq", [identity])?.plus(-1, "pq", [t1])?;
    let y = einsum("pq", [identity])?.plus(1, "pq", [t1])?;
    let h = einsum("Pp,pq,qQ->PQ", [&x, h, &y])?;
    let g = einsum("Pp,Qq,pqrs,rR,sS->PQRS", [&x, &x, g, &y, &y])?;
    let (g, t) = (|spaces| molecule.block(&g, spaces), || t2.view());
    let f = einsum("pq", [&h])?.plus(1, "piqi->pq", [g(":o:o")?])?;
    let (f, oovv) = (|spaces| molecule.block(&f, spaces), || g("oovv"));
    let energy = d.einsum("ii", [f("oo")?])?.plus(-0.5, "ijij", [g("oooo")?])?;
    let r1 = d.einsum("ai", [f("vo")?])?.plus(1, "me,imae->ai", [f("ov")?, t()])?;
    let r1 = r1.plus(0.5, "amef,imef->ai", [g("vovv")?, t()])?;
    let r1 = r1.plus(-0.5, "mnie,mnae->ai", [g("ooov")?, t()])?;
    let fv = d.einsum("be", [f("vv")?])?.plus(-0.5, "mnbf,mnef->be", [t(), oovv()?])?;
    let fo = d.einsum("mj->mj", [f("oo")?])?.plus(0.5, "jnef,mnef->mj", [t(), oovv()?])?;
    let hole = d.einsum("...", [g("oooo")?])?.plus(0.5, "mnef,ijef->mnij", [oovv()?, t()])?;
    let ring = d.einsum("...", [g("ovvo")?])?.plus(0.5, "mnef,jnbf->mbej", [oovv()?, t()])?;
    let z = einsum("imae,mbej->ijab", [t2, &ring])?.plus(0.25, "abij->ijab", [g("vvoo")?])?;
    let z = z.plus(0.125, "abef,ijef->ijab", [g("vvvv")?, t()])?;
    let z = z.plus(0.125, "mnab,mnij->ijab", [t2, &hole])?.plus(0.5, "ijae,be->ijab", [t2, &fv])?;
    let z = z.plus(-0.5, "imab,mj->ijab", [t2, &fo])?;
    let z = einsum("...", [&z])?.plus(-1, "jiab->ijab", [&z])?;
    let r2 = einsum("...", [&z])?.plus(-1, "ijba->ijab", [&z])?;
    Ok([energy.plus(0.25, "ijab,ijab", [oovv()?, t()])?, r1, r2])
}
