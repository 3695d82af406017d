//! An instruction, reduced to what it does to the flow of control and to the general registers.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand, SIMDSizeCode, ShiftStyle, SizeCode};

pub(super) const BYTES: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Instruction {
    /// With its target, if it is a direct one.
    Call(Option<u64>),
    Jump(u64),
    Branch(u64),
    /// To the address in a register.
    JumpBy(u8),
    Return(u8),
    SystemCall,
    Trap,
    Set {
        to: u8,
        value: u64,
    },
    /// Also a move.
    Add {
        to: u8,
        from: u8,
        addend: i64,
    },
    /// `from + factor * other`.
    AddRegister {
        to: u8,
        from: u8,
        other: u8,
        factor: i64,
    },
    Load(Access),
    Store(Access),
    /// With the register that it overwrites.
    Other(Option<u8>),
}

/// Of one value, or of two in a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Access {
    pub registers: [Option<u8>; 2],
    /// False for parts of registers, and for those of vectors.
    pub is_of_words: bool,
    pub base: u8,
    /// None if a register holds it.
    pub offset: Option<i64>,
    /// What is added to the base afterwards, or None if a register holds that.
    pub moves_base: Option<i64>,
}

/// `code` starts at `address`.
pub(super) fn decode_all(code: &[u8], address: u64) -> impl Iterator<Item = (u64, Instruction)> {
    let addresses = (0..).map(move |index| address.wrapping_add(BYTES * index));
    addresses.zip(code.as_chunks().0).map(|(address, word)| (address, decode(u32::from_le_bytes(*word), address)))
}

pub(super) fn decode(word: u32, address: u64) -> Instruction {
    use Instruction::*;
    use Opcode::*;
    let Ok(decoded) = InstDecoder::default().decode(&mut U8Reader::new(&word.to_le_bytes())) else {
        // The decoder lacks the scalable vectors. Past one that moves the stack pointer by their length, nothing is known.
        let (is_scalable, moves_stack) = (word >> 25 & 0xf == 0b0010, word & 0xffa0_f81f == 0x0420_501f);
        return if is_scalable && !moves_stack { Other(None) } else { Trap };
    };
    let [first, second, third, _] = decoded.operands;
    let relative = |it: &Operand| if let Operand::PCOffset(offset) = it { Some(*offset) } else { None };
    let target = address.wrapping_add_signed(decoded.operands.iter().find_map(relative).unwrap_or(0));
    let (to, sign) = (whole(first), if matches!(decoded.opcode, SUB | SUBS) { -1 } else { 1 });
    match (decoded.opcode, to) {
        (BL, _) => Call(Some(target)),
        (BLR | BLRAA | BLRAAZ | BLRAB | BLRABZ, _) => Call(None),
        (B, _) => Jump(target),
        (Bcc(_) | BCcc(_) | CBZ | CBNZ | TBZ | TBNZ, _) => Branch(target),
        (BR | BRAA | BRAAZ | BRAB | BRABZ, Some(to)) => JumpBy(to),
        (RET | RETAA | RETAB | RETAASPPC | RETABSPPC, _) => Return(to.unwrap_or(30)),
        (SVC, _) => SystemCall,
        (UDF | BRK | HLT | Invalid, _) => Trap,
        // A signature is removed from each return address that is read, so these change nothing that matters.
        (PACIA | PACIB | PACIZA | PACIZB | AUTIA | AUTIB | AUTIZA | AUTIZB | XPACI | CCMP | CCMN, _) => Other(None),
        (ADR, Some(to)) => Set { to, value: target },
        (ADRP, Some(to)) => Set { to, value: target & !0xfff },
        (MOVZ, _) if let Some((to, value)) = general(first).zip(constant(second)) => Set { to, value: value as u64 },
        (ORR, Some(to)) if second == ZERO && unshifted(third) == ZERO => Set { to, value: 0 },
        (ORR, Some(to)) if let Some(from) = whole(unshifted(third)).filter(|_| second == ZERO) => {
            Add { to, from, addend: 0 }
        }
        (ADD | SUB | ADDS | SUBS, Some(to)) if let Some(from) = whole(second) => {
            match (constant(third), whole(unshifted(third))) {
                (Some(addend), _) => Add { to, from, addend: sign * addend },
                (_, Some(other)) => AddRegister { to, from, other, factor: sign },
                _ => Other(Some(to)),
            }
        }
        (opcode, _) => access(opcode, &decoded.operands, word).unwrap_or(Other(general(first))),
    }
}

const ZERO: Operand = Operand::Register(SizeCode::X, 31);

fn access(opcode: Opcode, operands: &[Operand; 4], word: u32) -> Option<Instruction> {
    use Opcode::*;
    let (base, offset, moves_base) = operands.iter().find_map(|operand| match *operand {
        Operand::RegPreIndex(base, offset, moves) => Some((base, Some(offset), Some(if moves { offset } else { 0 }))),
        Operand::RegPostIndex(base, moved) => Some((base, Some(0), Some(moved))),
        Operand::RegPostIndexReg(base, _) => Some((base, Some(0), None)),
        Operand::RegRegOffset(base, ..) => Some((base, None, Some(0))),
        _ => None,
    })?;
    let is_word = matches!(operands[0], Operand::Register(SizeCode::X, _) | Operand::SIMDRegister(SIMDSizeCode::D, _));
    let access = Access {
        registers: [general(operands[0]), general(operands[1])],
        is_of_words: is_word && matches!(opcode, LDR | LDUR | LDP | STR | STUR | STP),
        base: base as u8,
        offset: offset.map(i64::from),
        moves_base: moves_base.map(i64::from),
    };
    let is_store = match opcode {
        STR | STUR | STP | STNP | STRB | STRH | STRW | STURB | STURH | STLR | STLRB | STLRH => true,
        // Those of vectors have a bit for it. Atomic operations count as loads, as they overwrite a register.
        _ => access.registers == [None; 2] && word >> 22 & 1 == 0,
    };
    Some(if is_store { Instruction::Store(access) } else { Instruction::Load(access) })
}

/// DWARF's number, unless it is the register of zeros.
fn general(operand: Operand) -> Option<u8> {
    match operand {
        Operand::Register(_, number @ ..31) | Operand::RegisterOrSP(_, number) => Some(number as u8),
        _ => None,
    }
}

fn whole(operand: Operand) -> Option<u8> {
    general(operand)
        .filter(|_| matches!(operand, Operand::Register(SizeCode::X, _) | Operand::RegisterOrSP(SizeCode::X, _)))
}

fn unshifted(operand: Operand) -> Operand {
    match operand {
        Operand::RegShift(ShiftStyle::LSL | ShiftStyle::UXTX, 0, size, number) => Operand::Register(size, number),
        other => other,
    }
}

fn constant(operand: Operand) -> Option<i64> {
    match operand {
        Operand::Immediate(value) => Some(value.into()),
        Operand::ImmShift(value, shift) => Some(i64::from(value) << shift),
        _ => None,
    }
}

impl Instruction {
    /// Whether the next instruction can follow it without a call in between.
    pub fn goes_on(self) -> bool {
        !matches!(self, Self::Call(_) | Self::Jump(_) | Self::JumpBy(_) | Self::Return(_) | Self::Trap)
    }

    pub fn loads(self, register: u8) -> bool {
        matches!(self, Self::Load(access) if access.registers.contains(&Some(register)))
    }

    pub fn stores(self, register: u8) -> bool {
        matches!(self, Self::Store(access) if access.registers.contains(&Some(register)))
    }

    /// What it adds to the register. None if that is no constant.
    pub fn moves(self, register: u8) -> Option<i64> {
        match self {
            Self::Add { to, from, addend } if (to, from) == (register, register) => Some(addend),
            Self::Set { to, .. } | Self::Add { to, .. } | Self::AddRegister { to, .. } | Self::Other(Some(to)) => {
                (to != register).then_some(0)
            }
            _ if self.loads(register) => None,
            Self::Load(access) | Self::Store(access) if access.base == register => access.moves_base,
            _ => Some(0),
        }
    }
}
