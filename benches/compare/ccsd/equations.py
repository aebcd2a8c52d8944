"""The equations of the `ccsd` example, as a user of NumPy would write them."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
einsum = partial(np.einsum, optimize=True)


def residuals(h: Array, g: Array, t1: Array, t2: Array) -> tuple[Array, Array, Array]:
    o, v = slice(len(t2)), slice(len(t2), None)
    x, y = np.eye(len(h)) - t1, np.eye(len(h)) + t1
    g = einsum("Pp,Qq,pqrs,rR,sS->PQRS", x, x, g, y, y)
    f, oovv = x @ h @ y + einsum("piqi->pq", g[:, o, :, o]), g[o, o, v, v]
    energy = np.trace(f[o, o]) - 0.5 * einsum("ijij", g[o, o, o, o])
    r1 = f[v, o] + einsum("me,imae->ai", f[o, v], t2)
    r1 += 0.5 * einsum("amef,imef->ai", g[v, o, v, v], t2)
    r1 -= 0.5 * einsum("mnie,mnae->ai", g[o, o, o, v], t2)
    fv = f[v, v] - 0.5 * einsum("mnbf,mnef->be", t2, oovv)
    fo = f[o, o] + 0.5 * einsum("jnef,mnef->mj", t2, oovv)
    hole = g[o, o, o, o] + 0.5 * einsum("mnef,ijef->mnij", oovv, t2)
    ring = g[o, v, v, o] + 0.5 * einsum("mnef,jnbf->mbej", oovv, t2)
    z = einsum("imae,mbej->ijab", t2, ring) + 0.25 * einsum("abij->ijab", g[v, v, o, o])
    z += 0.125 * einsum("abef,ijef->ijab", g[v, v, v, v], t2)
    z += 0.125 * einsum("mnab,mnij->ijab", t2, hole) + 0.5 * einsum("ijae,be->ijab", t2, fv)
    z -= 0.5 * einsum("imab,mj->ijab", t2, fo)
    z = z - z.swapaxes(0, 1)
    return energy + 0.25 * einsum("ijab,ijab", oovv, t2), r1, z - z.swapaxes(2, 3)
