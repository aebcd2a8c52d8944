//! Decodes control flow, data movement and memory instructions.

use super::operands::Modifiers;
use super::{Loader, Parsed};
use crate::program::{Access, Op, Shuffle, ShuffleMode, Slot, Space, VARIABLE_TAG, slot};

impl<'a> Loader<'a> {
    /// Decodes the instruction whose first token has been taken.
    pub(super) fn instruction(&mut self, first: &'a str) -> Parsed<()> {
        if first != "@" {
            return self.unguarded(first);
        }
        let when = !self.tokens.eat("!");
        let predicate = self.source()?;
        let opcode = self.tokens.take()?;
        if matches!(opcode, "bra" | "bra.uni") {
            self.jump(Op::BranchIf { predicate, when, target: 0 })?;
            return self.tokens.expect(";");
        }
        let skip = self.program.code.len();
        self.emit(Op::Trap);
        self.unguarded(opcode)?;
        self.program.code[skip] = Op::BranchIf { predicate, when: !when, target: self.position() };
        Ok(())
    }

    fn unguarded(&mut self, text: &'a str) -> Parsed<()> {
        let mut words = text.split('.');
        let opcode = words.next().unwrap_or_default();
        let mut modifiers = Modifiers(words.collect());
        self.decode(opcode, &mut modifiers)
            .and_then(|()| match modifiers.0.first() {
                Some(modifier) => Err(format!("unknown modifier `.{modifier}`")),
                None => self.tokens.expect(";"),
            })
            .map_err(|reason| format!("`{text}`: {reason}"))
    }

    fn decode(&mut self, opcode: &str, modifiers: &mut Modifiers) -> Parsed<()> {
        if matches!(opcode, "bra" | "call" | "ret") {
            modifiers.take("uni");
        }
        match opcode {
            "bra" => self.jump(Op::Branch { target: 0 })?,
            "call" => self.call()?,
            "ret" => self.emit(Op::Return),
            "exit" => self.emit(Op::Exit),
            "trap" => self.emit(Op::Trap),
            "bar" | "barrier" if modifiers.0 == ["sync"] => {
                modifiers.take("sync");
                self.tokens.expect("0")?;
                self.emit(Op::Barrier);
            }
            "shfl" => self.shuffle(modifiers)?,
            "ld" | "st" => self.memory(opcode == "ld", modifiers)?,
            "atom" if modifiers.take("max") => self.atomic_maximum(modifiers)?,
            "mov" => self.move_bits(modifiers)?,
            "cvta" => self.convert_address(modifiers)?,
            _ => self.arithmetic(opcode, modifiers)?,
        }
        Ok(())
    }

    fn jump(&mut self, branch: Op) -> Parsed<()> {
        self.jumps.push((self.program.code.len(), self.tokens.take()?));
        self.emit(branch);
        Ok(())
    }

    fn call(&mut self) -> Parsed<()> {
        let results = self.call_variables()?;
        self.tokens.eat(",");
        let name = self.tokens.take()?;
        self.tokens.eat(",");
        let arguments = self.call_variables()?;
        let callee = self.functions.get(name).ok_or_else(|| format!("no function `{name}`"))?;
        let copies = |to: &[usize], from: &[usize]| -> Parsed<Vec<Op>> {
            let variables = &self.program.variables;
            let sizes =
                |list: &[usize]| list.iter().map(|&v| variables[v].bytes).collect::<Vec<_>>();
            if sizes(to) != sizes(from) {
                return Err(format!("the call does not match the declaration of `{name}`"));
            }
            let copy = |(&to, &from): (&usize, &usize)| Op::CopyLocal {
                to: variables[to].start as u32,
                from: variables[from].start as u32,
                bytes: variables[to].bytes as u32,
            };
            Ok(to.iter().zip(from).map(copy).collect())
        };
        let mut steps = copies(&callee.parameters, &arguments)?;
        steps.push(Op::Call { function: callee.index });
        steps.extend(copies(&results, &callee.results)?);
        for step in steps {
            self.emit(step);
        }
        Ok(())
    }

    fn shuffle(&mut self, modifiers: &mut Modifiers) -> Parsed<()> {
        let mode = modifiers
            .take_with(|word| match word {
                "up" => Some(ShuffleMode::Up),
                "down" => Some(ShuffleMode::Down),
                "bfly" => Some(ShuffleMode::Butterfly),
                "idx" => Some(ShuffleMode::Index),
                _ => None,
            })
            .filter(|_| modifiers.take("sync") && modifiers.take("b32"))
            .ok_or("a shuffle needs `.sync`, a mode and `.b32`")?;
        let to = self.destination()?;
        let in_range = if self.tokens.eat("|") { self.destination()? } else { slot::SINK };
        let sources = self.sources(4)?;
        let (value, lane, clamp, mask) = (sources[0], sources[1], sources[2], sources[3]);
        self.emit(Op::Shuffle(Shuffle { mode, to, in_range, value, lane, clamp, mask }));
        Ok(())
    }

    fn memory(&mut self, load: bool, modifiers: &mut Modifiers) -> Parsed<()> {
        let space = modifiers.take_space();
        let non_coherent = load && modifiers.take("nc");
        modifiers.take("volatile");
        let elements = [("v2", 2), ("v4", 4)]
            .into_iter()
            .find_map(|(name, count)| modifiers.take(name).then_some(count))
            .unwrap_or(1);
        let kind = modifiers.take_type()?;
        let (slots, (base, offset));
        if load {
            slots = self.vector(Self::destination)?;
            self.tokens.expect(",")?;
            (base, offset) = self.address()?;
        } else {
            (base, offset) = self.address()?;
            self.tokens.expect(",")?;
            slots = self.vector(Self::source)?;
        }
        if slots.len() != usize::from(elements) {
            return Err(format!("{} registers for {elements} elements", slots.len()));
        }
        let mut registers = [slot::SINK; 4];
        registers[..slots.len()].copy_from_slice(&slots);
        let access = Access {
            space,
            non_coherent,
            signed: kind.is_signed(),
            element_bytes: kind.bytes() as u8,
            elements,
            base,
            offset,
            registers,
        };
        self.emit(if load { Op::Load(access) } else { Op::Store(access) });
        Ok(())
    }

    fn atomic_maximum(&mut self, modifiers: &mut Modifiers) -> Parsed<()> {
        let space = modifiers.take_space();
        if !(matches!(space, Space::Generic | Space::Global) && modifiers.take("s64")) {
            return Err("the only atomic is a maximum of s64 in global memory".into());
        }
        let old = self.destination()?;
        self.tokens.expect(",")?;
        let (base, offset) = self.address()?;
        self.tokens.expect(",")?;
        let registers = [old, self.source()?, slot::SINK, slot::SINK];
        let (non_coherent, signed, element_bytes, elements) = (false, true, 8, 1);
        self.emit(Op::Maximum(Access {
            space,
            non_coherent,
            signed,
            element_bytes,
            elements,
            base,
            offset,
            registers,
        }));
        Ok(())
    }

    /// `mov`, which also packs and unpacks vectors.
    fn move_bits(&mut self, modifiers: &mut Modifiers) -> Parsed<()> {
        let bits = modifiers.take_type()?.bytes() * 8;
        let destinations = self.vector(Self::destination)?;
        self.tokens.expect(",")?;
        let sources = self.vector(Self::source)?;
        let part_start = |loader: &mut Self, index: usize, parts: &[Slot]| {
            loader.literal((index * bits / parts.len()) as u64)
        };
        match (&destinations[..], &sources[..]) {
            (&[to], &[from]) => self.emit(Op::Move { to, from }),
            (parts, &[from]) => {
                for (index, &to) in parts.iter().enumerate() {
                    let start = part_start(self, index, parts);
                    self.compute(|whole, start, _| whole >> start, to, &[from, start]);
                }
            }
            (&[to], parts) => {
                for (index, &part) in parts.iter().enumerate() {
                    let start = part_start(self, index, parts);
                    self.compute(
                        |lower, part, start| lower & ((1 << start) - 1) | part << start,
                        to,
                        &[to, part, start],
                    );
                }
            }
            _ => return Err("both operands are vectors".into()),
        }
        Ok(())
    }

    fn convert_address(&mut self, modifiers: &mut Modifiers) -> Parsed<()> {
        let to_space = modifiers.take("to");
        let space = modifiers.take_space();
        modifiers.take("u64");
        let to = self.destination()?;
        let from = self.sources(1)?;
        match space {
            Space::Global => self.emit(Op::Move { to, from: from[0] }),
            _ if to_space => self.compute(|address, _, _| address & !VARIABLE_TAG, to, &from),
            _ => self.compute(|address, _, _| address | VARIABLE_TAG, to, &from),
        }
        Ok(())
    }
}
