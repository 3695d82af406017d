//! Runs instructions on symbols instead of numbers, to see what they do to the stack pointer and to saved registers.

use profiler_common::arch::register::{self, FP, LR, SP};

use super::instruction::{Access, Instruction};
pub(super) use crate::arch::value::{Sum, Value};

/// The base of a value that is a plain number.
pub(super) const CONSTANT: u8 = register::COUNT as u8;

#[derive(Clone, Debug)]
pub(super) struct Machine {
    registers: [Value; register::COUNT],
    /// The words written so far.
    stores: Vec<(Sum, Value)>,
}

impl Machine {
    pub fn new() -> Self {
        Self { registers: std::array::from_fn(|register| Value::initial(register as u8)), stores: Vec::new() }
    }

    pub fn get(&self, register: u8) -> Value {
        self.registers[usize::from(register)]
    }

    /// Where on the stack this value has been put.
    pub fn slot_of(&self, value: Value) -> Option<i64> {
        self.stores.iter().find(|(at, stored)| at.base == SP && *stored == value).map(|(at, _)| at.offset)
    }

    pub fn address(&self, access: &Access) -> Value {
        access.offset.map_or(Value::Unknown, |offset| self.get(access.base).plus(offset))
    }

    /// A call counts as one that has returned. Jumps change nothing.
    pub fn execute(&mut self, instruction: Instruction) {
        match instruction {
            Instruction::Call(_) => (0..=18).chain([LR]).for_each(|register| self.set(register, Value::Unknown)),
            Instruction::SystemCall => self.set(0, Value::Unknown),
            Instruction::Set { to, value } => self.set(to, Value::initial(CONSTANT).plus(value as i64)),
            Instruction::Add { to, from, addend } => self.set(to, self.get(from).plus(addend)),
            Instruction::AddRegister { to, from, other, factor } => match self.get(other) {
                Value::Is(Sum { base: CONSTANT, offset }) => {
                    self.set(to, self.get(from).plus(offset.wrapping_mul(factor)))
                }
                _ => self.set(to, Value::Unknown),
            },
            Instruction::Load(access) | Instruction::Store(access) => {
                let first = if access.is_of_words { self.address(&access) } else { Value::Unknown };
                let moved = access.moves_base.map_or(Value::Unknown, |bytes| self.get(access.base).plus(bytes));
                let values = access.registers.map(|register| register.map(|register| self.get(register)));
                self.set(access.base, moved);
                for (index, address) in [first, first.plus(8)].into_iter().enumerate() {
                    match (instruction, access.registers[index].zip(values[index]), address) {
                        (Instruction::Load(_), Some((register, _)), _) => self.set(register, self.load(address)),
                        (_, Some((_, value)), Value::Is(at)) => {
                            self.stores.retain(|(other, _)| *other != at);
                            self.stores.push((at, value));
                        }
                        _ => {}
                    }
                }
            }
            Instruction::Other(Some(register)) => self.set(register, Value::Unknown),
            _ => {}
        }
    }

    fn set(&mut self, register: u8, value: Value) {
        self.registers[usize::from(register)] = value;
    }

    fn load(&self, address: Value) -> Value {
        let Value::Is(address) = address else { return Value::Unknown };
        match self.stores.iter().find(|(at, _)| *at == address) {
            Some((_, value)) => *value,
            // A frame record that was stored by the stack pointer is read back by the frame pointer: one word, two names.
            None if address.base == FP && self.slot_of(Value::initial(LR)).is_some() => Value::Unknown,
            None => Value::Loaded(address, 0),
        }
    }
}
