//! Reads molecular integrals in the FCIDUMP format of Knowles and Handy.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

/// The integrals of the spin orbitals take 128 bytes times the fourth power of this.
const MOST_ORBITALS: usize = 128;

/// Two lines for one integral may differ by this much.
const ROUNDING: f64 = 1e-7;

/// Integrals over real spatial orbitals.
#[derive(Debug, PartialEq)]
pub struct Integrals {
    pub orbitals: usize,
    /// Of spin up and of spin down.
    pub electrons: [usize; 2],
    pub core_energy: f64,
    pub one: Vec<f64>,
    /// (pq|rs), in chemists' order.
    pub two: Vec<f64>,
}

pub fn parse(text: &str) -> Result<Integrals> {
    let text = text.trim_start_matches('\u{feff}').to_ascii_uppercase();
    let mut lines = (1..).zip(text.lines());
    let mut header = String::new();
    loop {
        let (_, line) = lines.next().context("the header has no end: &END or / is missing")?;
        header = header + " " + line;
        ensure!(
            header.trim().is_empty() || header.trim().starts_with(['&', '$']),
            "the file does not start with &FCI"
        );
        if line.contains("END") || line.contains('/') {
            break;
        }
    }
    let (n, electrons) = sizes(&header).context("in the header")?;
    let mut known = HashMap::new();
    for (number, line) in lines.filter(|(_, line)| !line.trim().is_empty()) {
        let place = || format!("line {number}, `{}`", line.trim());
        let Some((indices, value)) = entry(line, n).with_context(place)? else { continue };
        let (first, earlier) = *known.entry(indices).or_insert((number, value));
        // Files of unrestricted orbitals list each integral once for each pair of spins.
        ensure!(
            (earlier - value).abs() < ROUNDING,
            "{}: line {first} has {earlier} for this integral",
            place()
        );
    }
    let has_one = |&[p, _, r, _]: &[usize; 4]| p > 0 && r == 0;
    ensure!(
        known.keys().any(has_one),
        "there are no one-electron integrals; is the file cut short?"
    );

    let (one, two) = (vec![0.0; n * n], vec![0.0; n.pow(4)]);
    let mut integrals = Integrals { orbitals: n, electrons, core_energy: 0.0, one, two };
    let both = |p: usize, q: usize| [(p - 1) * n + q - 1, (q - 1) * n + p - 1];
    for (indices, (_, value)) in known {
        match indices {
            [0, ..] => integrals.core_energy = value,
            [p, q, 0, _] => both(p, q).iter().for_each(|&pq| integrals.one[pq] = value),
            [p, q, r, s] => {
                for (pq, rs) in both(p, q).into_iter().flat_map(|pq| both(r, s).map(|rs| (pq, rs)))
                {
                    (integrals.two[pq * n * n + rs], integrals.two[rs * n * n + pq]) =
                        (value, value);
                }
            }
        }
    }
    Ok(integrals)
}

/// The orbitals, and the electrons of each spin.
fn sizes(header: &str) -> Result<(usize, [usize; 2])> {
    let words: Vec<_> =
        header.split([' ', '\t', ',', '=', '/']).filter(|it| !it.is_empty()).collect();
    let word = |name: &str| words.iter().skip_while(|it| **it != name).nth(1);
    let number = |name: &str| {
        let value = word(name)
            .map(|it| it.parse::<usize>().with_context(|| format!("{name} is {it}, not a count")));
        value.transpose()
    };
    let is_set = |name| word(name).is_some_and(|it| it.trim_matches('.').starts_with(['1', 'T']));
    ensure!(
        !is_set("UHF") && !is_set("IUHF"),
        "the orbitals are unrestricted, which is not supported"
    );
    let orbitals = number("NORB")?.context("NORB is missing")?;
    let (electrons, excess) =
        (number("NELEC")?.context("NELEC is missing")?, number("MS2")?.unwrap_or(0));
    ensure!(
        (1..=MOST_ORBITALS).contains(&orbitals),
        "NORB is {orbitals}, and must be from 1 to {MOST_ORBITALS}"
    );
    ensure!(
        excess <= electrons && (electrons - excess) % 2 == 0,
        "NELEC = {electrons} cannot have MS2 = {excess}"
    );
    let down = (electrons - excess) / 2;
    ensure!(
        down + excess <= orbitals,
        "NELEC = {electrons} with MS2 = {excess} does not fit NORB = {orbitals}"
    );
    Ok((orbitals, [down + excess, down]))
}

/// The indices, in the order that is the same for equal integrals, and the value. An orbital's energy is none.
fn entry(line: &str, orbitals: usize) -> Result<Option<([usize; 4], f64)>> {
    let words: Vec<_> = line.split([' ', '\t', ',']).filter(|it| !it.is_empty()).collect();
    let &[value, p, q, r, s] = words.as_slice() else {
        bail!("it should have a real number and four orbitals")
    };
    let number = value.replace('D', "E").parse().ok().filter(|it: &f64| it.is_finite());
    let value = number.with_context(|| format!("{value} is not a number"))?;
    let index = |word: &str| {
        let index = word.parse().ok().filter(|&it: &usize| it <= orbitals);
        index.with_context(|| format!("{word} is not one of the {orbitals} orbitals"))
    };
    Ok(match [index(p)?, index(q)?, index(r)?, index(s)?] {
        [p, 0, 0, 0] if p > 0 => None,
        [p, q, r, s] if (p == 0) == (q == 0) && (r == 0) == (s == 0) && (p > 0 || r == 0) => {
            let (first, second) = ([p.max(q), p.min(q)], [r.max(s), r.min(s)]);
            let ([p, q], [r, s]) = (first.max(second), first.min(second));
            Some(([p, q, r, s], value))
        }
        _ => bail!("only the last two orbitals, the last three or all four may be 0"),
    })
}
