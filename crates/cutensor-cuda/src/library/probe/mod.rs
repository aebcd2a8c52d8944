//! Asks the installed cuTENSOR what its documentation leaves open, going round the router.

mod broken_rules;
mod padding;
mod precision;
mod trial;

use cutensor_core::{
    BinaryOp, DType, ErrorKind, OperandDescriptor, Result, TensorDescriptor, UnaryOp,
};
use trial::{ACCEPTED, Formula, REFUSED, Submission, Trial, verdict};

use crate::route::{Call, Entry, tables};
use crate::stream::Stream;

const TYPES: [DType; 6] =
    [DType::F16, DType::BF16, DType::F32, DType::F64, DType::ComplexF32, DType::ComplexF64];

const ALIKE: &str = "replays alike";

/// One question put to the library.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Probe {
    /// What was asked.
    pub question: String,
    /// The answer of the simulator, on which routing was tested.
    pub assumed: String,
    /// The library's answer.
    pub found: String,
    /// Whether another answer can make results wrong or executions fail, and not only change routes.
    pub is_relied_on: bool,
}

/// Which questions to ask.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum ProbeSet {
    /// Those that keep to cuTENSOR's documented rules.
    WithinRules,
    /// Those that do not. The simulator counts most as faults, and the real library may crash.
    BrokenRules,
}

/// Runs a set of probes, and reports each answer as soon as it is known.
///
/// # Errors
/// If cuTENSOR does not load. Any later failure is an answer.
pub fn probe(stream: &Stream, set: ProbeSet, report: &mut dyn FnMut(Probe)) -> Result<()> {
    let mut probes = Probes { trial: Trial::new(stream)?, report };
    match set {
        ProbeSet::WithinRules => probes.within_rules(),
        ProbeSet::BrokenRules => probes.broken_rules(),
    }
    Ok(())
}

/// What another answer than the assumed one would affect.
#[derive(Clone, Copy, PartialEq)]
enum Affects {
    /// Only which route is taken.
    Routes,
    Results,
}

struct Probes<'a> {
    trial: Trial<'a>,
    report: &'a mut dyn FnMut(Probe),
}

impl Probes<'_> {
    fn within_rules(&mut self) {
        for formula in Formula::ALL {
            self.operators(formula);
            self.capture(formula);
        }
        self.scalar_types();
        self.half_scalars();
        self.partial_sums();
        self.special_values();
        self.softplus();
        self.padding();
        self.shapes();
        self.block_sparse();
    }

    fn ask(
        &mut self,
        question: impl Into<String>,
        assumed: &str,
        affects: Affects,
        ask: impl FnOnce(&Trial) -> Result<String>,
    ) {
        let found = ask(&self.trial).unwrap_or_else(|error| error.to_string());
        let (question, assumed) = (question.into(), assumed.into());
        (self.report)(Probe {
            question,
            assumed,
            found,
            is_relied_on: affects == Affects::Results,
        });
    }

    /// Asks about a result that must be as assumed, unless the library refuses the call and so sends
    /// plans to their next route.
    fn rely_on(
        &mut self,
        question: impl Into<String>,
        assumed: &str,
        ask: impl FnOnce(&Trial) -> Result<String>,
    ) {
        let answer = ask(&self.trial);
        let is_refused = answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported);
        let affects = if is_refused { Affects::Routes } else { Affects::Results };
        self.ask(question, assumed, affects, |_| answer);
    }

    /// Plans each operator on each type, and lists where that differs from what routing would send.
    fn operators(&mut self, formula: Formula) {
        self.ask(
            format!("{}: operators by type", formula.name()),
            "as routed",
            Affects::Routes,
            |trial| {
                let mut differences = Vec::new();
                for dtype in TYPES {
                    let plain = trial.call(formula, dtype)?;
                    let mut compare = |name: &str, call: Call, is_routed: bool| {
                        let found = verdict(trial.plan(&call, usize::MAX))?;
                        if (found == ACCEPTED) != is_routed {
                            differences.push(format!("{dtype} {name} {found}"));
                        }
                        Ok::<_, cutensor_core::Error>(())
                    };
                    for (unary, operator) in UnaryOp::ALL
                        .iter()
                        .filter_map(|&unary| Some((unary, tables::unary(unary)?)))
                    {
                        let routed = trial.route(formula, [dtype; 2], unary, BinaryOp::Add);
                        let mut call = plain.clone();
                        call.operands[0].operator = operator;
                        compare(
                            unary.name(),
                            call,
                            routed.is_ok_and(|routed| routed.operands[0].operator == operator),
                        )?;
                    }
                    for binary in [BinaryOp::Mul, BinaryOp::Min, BinaryOp::Max] {
                        let entry = match (plain.entry, tables::binary(binary)) {
                            (Entry::Binary(_), Some(operator)) => Entry::Binary(operator),
                            (Entry::Trinary(..), Some(operator)) => {
                                Entry::Trinary(operator, operator)
                            }
                            (Entry::Reduce(_), Some(operator)) => Entry::Reduce(operator),
                            _ => continue,
                        };
                        let is_routed =
                            trial.route(formula, [dtype; 2], UnaryOp::Identity, binary).is_ok();
                        compare(binary.name(), Call { entry, ..plain.clone() }, is_routed)?;
                    }
                }
                Ok(if differences.is_empty() { "as routed".into() } else { differences.join(", ") })
            },
        );
    }

    fn capture(&mut self, formula: Formula) {
        self.ask(
            format!("{}: in a captured graph", formula.name()),
            ALIKE,
            Affects::Results,
            |trial| {
                let call = trial.call(formula, DType::F32)?;
                replay(|submission| {
                    trial.run(&call, [2.0, 3.0, 4.0, 5.0], [3.0, 2.0, 1.0], submission)
                })
            },
        );
    }

    fn block_sparse(&mut self) {
        // A release that cannot plan it is never given one.
        let Some(step) = self.trial.sparse_step() else { return };
        self.ask("block_sparse_contract: β = 0 over NaN", "a number", Affects::Results, |trial| {
            let result = trial.run_sparse(&step, f32::NAN, 0.0, Submission::Direct)?;
            Ok(if result.is_nan() { "NaN" } else { "a number" }.into())
        });
        self.ask("block_sparse_contract: in a captured graph", ALIKE, Affects::Routes, |trial| {
            replay(|submission| trial.run_sparse(&step, 4.0, 2.0, submission))
        });
    }

    fn scalar_types(&mut self) {
        use DType::{ComplexF32, ComplexF64, F16, F32, F64};
        let narrowing = [[F32, F16], [F64, F32], [ComplexF64, ComplexF32]];
        let widening = narrowing.map(|[wide, narrow]| (Formula::Permutation, [narrow, wide]));
        let elementwise = [Formula::Permutation, Formula::Binary, Formula::Trinary];
        let narrowed =
            elementwise.into_iter().flat_map(|formula| narrowing.map(|types| (formula, types)));
        for (formula, [from, to]) in narrowed.chain(widening) {
            let question = format!("{}: scalar type from {from} to {to}", formula.name());
            self.ask(question, from.promote(to).name(), Affects::Routes, |trial| {
                let call = trial.route(formula, [from, to], UnaryOp::Identity, BinaryOp::Add)?;
                Ok(trial.scalar_type(&call)?.name().into())
            });
        }
    }

    fn special_values(&mut self) {
        const NAN: f32 = f32::NAN;
        let mut outcome =
            |question: &str, formula: Formula, binary, operands, scalars, (assumed, affects)| {
                self.ask(format!("{}: {question}", formula.name()), assumed, affects, |trial| {
                    let call = trial.route(formula, [DType::F32; 2], UnaryOp::Identity, binary)?;
                    let result = trial.run(&call, operands, scalars, Submission::Direct)?;
                    Ok(if result.is_nan() { "NaN" } else { "a number" }.into())
                });
            };
        for formula in [Formula::Permutation, Formula::Binary, Formula::Trinary] {
            outcome(
                "zero times NaN",
                formula,
                BinaryOp::Add,
                [NAN, 1.0, 1.0, 1.0],
                [0.0, 1.0, 1.0],
                ("NaN", Affects::Routes),
            );
        }
        // C is the output's memory here, so these also try that.
        let addends = [
            (Formula::Reduction, [1.0, NAN, 0.0, 0.0]),
            (Formula::Contraction, [1.0, 1.0, NAN, 0.0]),
            (Formula::TrinaryContraction, [1.0, 1.0, 1.0, NAN]),
        ];
        for (formula, operands) in addends {
            outcome(
                "β = 0 over NaN",
                formula,
                BinaryOp::Add,
                operands,
                [1.0, 0.0, 0.0],
                ("a number", Affects::Results),
            );
        }
        outcome(
            "maximum with NaN",
            Formula::Binary,
            BinaryOp::Max,
            [NAN, 1.0, 0.0, 0.0],
            [1.0; 3],
            ("a number", Affects::Routes),
        );
    }

    fn shapes(&mut self) {
        self.ask("contract_trinary: with no workspace", REFUSED, Affects::Routes, |trial| {
            verdict(trial.plan(&trial.call(Formula::TrinaryContraction, DType::F32)?, 0))
        });
        self.plans("with an output-only mode", Formula::Reduction, REFUSED, |call| {
            relabel(call, &[8], &[1], &[99])
        });
        self.plans("of rank 0", Formula::Permutation, ACCEPTED, |call| with_rank(call, 0));
        self.plans("of rank 64", Formula::Permutation, ACCEPTED, |call| with_rank(call, 64));
        self.plans("of rank 65", Formula::Permutation, REFUSED, |call| with_rank(call, 65));
    }

    fn plans(
        &mut self,
        question: &str,
        formula: Formula,
        assumed: &str,
        change: impl FnOnce(&mut Call) -> Result<()>,
    ) {
        self.ask(format!("{}: {question}", formula.name()), assumed, Affects::Routes, |trial| {
            let mut call = trial.call(formula, DType::F32)?;
            change(&mut call)?;
            verdict(trial.plan(&call, usize::MAX))
        });
    }
}

/// Compares a direct run with a captured one.
fn replay(run: impl Fn(Submission) -> Result<f32>) -> Result<String> {
    let (direct, replayed) = (run(Submission::Direct)?, run(Submission::Captured)?);
    Ok(if direct == replayed { ALIKE.into() } else { format!("{replayed}, but {direct} directly") })
}

fn layout(extents: &[usize], strides: &[isize], modes: &[i32]) -> Result<OperandDescriptor> {
    OperandDescriptor::new(TensorDescriptor::strided(extents, strides, DType::F32)?, modes)
}

/// Gives the output, and the last operand with it, another layout.
fn relabel(call: &mut Call, extents: &[usize], strides: &[isize], modes: &[i32]) -> Result<()> {
    call.output = layout(extents, strides, modes)?;
    let last = call.operands.len() - 1;
    call.operands[last].layout = call.output.clone();
    Ok(())
}

fn with_rank(call: &mut Call, rank: usize) -> Result<()> {
    relabel(call, &vec![1; rank], &vec![1; rank], &(0..rank as i32).collect::<Vec<_>>())
}
