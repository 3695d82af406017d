//! Runs instructions on symbols instead of numbers, to see what they do to the stack pointer and to saved registers.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use profiler_common::arch::register::{self, BP, PRESERVED, SP};

pub(super) use crate::arch::value::{Sum, Value};

/// The base of a stack pointer that was aligned or computed. Pushes and pops still pair up on it.
pub(super) const COMPUTED: u8 = register::COUNT as u8;

#[derive(Clone, Debug)]
pub(super) struct Machine {
    registers: [Value; register::COUNT],
    /// The words written so far.
    pub stores: Vec<(Sum, Value)>,
    /// What the stack pointer was when it became `COMPUTED`.
    pub computed_from: Value,
}

impl Machine {
    pub fn new() -> Self {
        let registers = std::array::from_fn(|register| Value::initial(register as u8));
        Self { registers, stores: Vec::new(), computed_from: Value::Unknown }
    }

    pub fn get(&self, register: u8) -> Value {
        self.registers[usize::from(register)]
    }

    pub fn load(&self, address: Value) -> Value {
        let Value::Is(address) = address else { return Value::Unknown };
        match self.stores.iter().find(|(at, _)| *at == address) {
            Some((_, value)) => *value,
            // What is pushed in a prologue is read back through the frame pointer: the same word by another name.
            None if address.base == BP && address.offset < 0 && self.has_pushed() => Value::Unknown,
            None => Value::Loaded(address, 0),
        }
    }

    fn has_pushed(&self) -> bool {
        self.stores.iter().any(|(at, _)| at.base == SP && at.offset < 0)
    }

    /// A call that has returned.
    pub fn call(&mut self) {
        for register in (0..register::COUNT as u8).filter(|it| *it != SP && !PRESERVED.contains(it)) {
            self.set(register, Value::Unknown);
        }
    }

    /// Any instruction but a call, a jump or a return.
    pub fn execute(&mut self, instruction: &Instruction, factory: &mut InstructionInfoFactory) {
        let target = whole_register(instruction, 0);
        let constant = instruction.try_immediate(1).ok().map(|constant| constant as i64);
        let pushed = i64::from(instruction.stack_pointer_increment());
        match (instruction.mnemonic(), target, constant) {
            (Mnemonic::Push | Mnemonic::Pushfq, ..) => {
                let value = self.operand(instruction, 0);
                self.set(SP, self.get(SP).plus(pushed));
                self.store(self.get(SP), value);
            }
            (Mnemonic::Pop | Mnemonic::Popfq, ..) => self.pop(target, pushed),
            (Mnemonic::Leave, ..) => {
                self.set(SP, self.get(BP));
                self.pop(Some(BP), 8);
            }
            (Mnemonic::Mov, Some(target), _) => self.set(target, self.operand(instruction, 1)),
            (Mnemonic::Mov, None, _) if instruction.op0_kind() == OpKind::Memory => {
                self.store(self.address(instruction), self.operand(instruction, 1));
            }
            (Mnemonic::Lea, Some(target), _) => self.set(target, self.address(instruction)),
            (Mnemonic::Add, Some(target), Some(constant)) => self.set(target, self.get(target).plus(constant)),
            (Mnemonic::Sub, Some(target), Some(constant)) => {
                self.set(target, self.get(target).plus(constant.wrapping_neg()));
            }
            _ => {
                for used in factory.info(instruction).used_registers() {
                    if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
                        && let Some(register) = number(used.register().full_register())
                    {
                        self.set(register, Value::Unknown);
                    }
                }
            }
        }
    }

    fn set(&mut self, register: u8, mut value: Value) {
        if register == SP && !matches!(value, Value::Is(_)) {
            let is_stale = |value: &Value| matches!(value, Value::Is(at) | Value::Loaded(at, _) if at.base == COMPUTED);
            self.stores.retain(|(at, stored)| at.base != COMPUTED && !is_stale(stored));
            self.registers.iter_mut().filter(|it| is_stale(it)).for_each(|it| *it = Value::Unknown);
            self.computed_from = if is_stale(&value) { Value::Unknown } else { value };
            value = Value::initial(COMPUTED);
        }
        self.registers[usize::from(register)] = value;
    }

    fn pop(&mut self, target: Option<u8>, size: i64) {
        let value = self.load(self.get(SP));
        self.set(SP, self.get(SP).plus(size));
        if let Some(target) = target {
            self.set(target, value);
        }
    }

    fn store(&mut self, address: Value, value: Value) {
        if let Value::Is(address) = address {
            self.stores.retain(|(at, _)| *at != address);
            self.stores.push((address, value));
        }
    }

    fn operand(&self, instruction: &Instruction, index: u32) -> Value {
        match whole_register(instruction, index) {
            Some(register) => self.get(register),
            None if instruction.op_kind(index) == OpKind::Memory => self.load(self.address(instruction)),
            None => Value::Unknown,
        }
    }

    fn address(&self, instruction: &Instruction) -> Value {
        let is_plain = instruction.memory_index() == Register::None && !instruction.has_segment_prefix();
        let base = number(instruction.memory_base()).filter(|_| is_plain);
        base.map_or(Value::Unknown, |base| self.get(base).plus(instruction.memory_displacement64() as i64))
    }
}

fn whole_register(instruction: &Instruction, index: u32) -> Option<u8> {
    (instruction.op_kind(index) == OpKind::Register).then(|| number(instruction.op_register(index))).flatten()
}

/// DWARF's number of a 64-bit general register.
pub(super) fn number(register: Register) -> Option<u8> {
    const BY_ENCODING: [u8; register::COUNT] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    register.is_gpr64().then(|| BY_ENCODING[register.number()])
}
