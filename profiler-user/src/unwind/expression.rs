//! A CFA that only a general DWARF expression describes, such as OpenSSL's `*(rsp + 8 + r9 * 8) + 8`. No rule can
//! say that, so it is worked out for one frame at a time, in user space.

use gimli::{CfaRule, Encoding, EvaluationResult, Expression, Format, LittleEndian, Location, UnwindSection, Value};
use profiler_common::arch::register::SP;
use profiler_common::arch::{Registers, Rule};
use profiler_common::unwind::Memory;

use crate::arch::row::{self, Row, general};
use crate::elf::Bytes;

/// Longer ones are not real, and would be run again for every sample.
const MAX_BYTES: usize = 64;

#[derive(Clone, Debug)]
pub(super) struct Computed {
    expression: Vec<u8>,
    /// Where the registers are saved. Its CFA means nothing.
    saves: Rule,
}

impl Computed {
    pub fn of_row<'a>(section: &impl UnwindSection<Bytes<'a>>, row: &Row, link: gimli::Register) -> Option<Self> {
        let CfaRule::Expression(expression) = row.cfa() else { return None };
        let expression = Some(expression.get(section).ok()?.0).filter(|it| it.len() <= MAX_BYTES)?.to_vec();
        Some(Self { expression, saves: row::saves(section, row, link)? })
    }

    /// The rule that holds for these very registers.
    pub fn rule(&self, registers: &Registers, memory: &mut impl Memory) -> Option<Rule> {
        let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
        let mut evaluation = Expression(Bytes::new(&self.expression, LittleEndian)).evaluation(encoding);
        evaluation.set_max_iterations(MAX_BYTES as u32);
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(registers.get(general(register)?, memory)?))
                }
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(memory.read(address)?))
                }
                _ => return None,
            };
        }
        let Location::Address { address: cfa } = evaluation.as_result().first()?.location else { return None };
        Some(Rule { base: SP, offset: cfa.checked_sub(registers.sp())?.try_into().ok()?, ..self.saves })
    }
}
