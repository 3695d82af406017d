//! The text of instructions. It goes by the file, because a profile can come from another machine.

use iced_x86::{Formatter, GasFormatter};
use object::elf::{EM_AARCH64, EM_X86_64};
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

pub struct Disassembled {
    pub address: u64,
    pub length: u64,
    pub text: String,
    /// Of a direct jump or call.
    pub target: Option<u64>,
}

/// `code` starts at `address`. None if `machine`, an ELF file's, is not known.
pub fn disassemble(machine: u16, code: &[u8], address: u64) -> Option<Box<dyn Iterator<Item = Disassembled> + '_>> {
    match machine {
        EM_X86_64 => Some(Box::new(x86_64(code, address))),
        EM_AARCH64 => Some(Box::new(aarch64(code, address))),
        _ => None,
    }
}

fn x86_64(code: &[u8], address: u64) -> impl Iterator<Item = Disassembled> {
    let mut formatter = GasFormatter::new();
    formatter.options_mut().set_uppercase_hex(false);
    formatter.options_mut().set_branch_leading_zeros(false);
    formatter.options_mut().set_first_operand_char_index(7);
    iced_x86::Decoder::with_ip(64, code, address, 0).into_iter().map(move |decoded| {
        let mut text = String::new();
        formatter.format(&decoded, &mut text);
        let target = Some(decoded.near_branch_target()).filter(|target| *target != 0);
        Disassembled { address: decoded.ip(), length: decoded.len() as u64, text, target }
    })
}

fn aarch64(code: &[u8], start: u64) -> impl Iterator<Item = Disassembled> {
    code.as_chunks::<4>().0.iter().zip((0..).step_by(4)).map(move |(word, offset)| {
        let (address, mut target) = (start.wrapping_add(offset), None);
        let mut text = format!(".inst {:#010x}", u32::from_le_bytes(*word));
        if let Ok(decoded) = InstDecoder::default().decode(&mut U8Reader::new(word)) {
            // The decoder has only numbers for the landing pads.
            text = match u32::from_le_bytes(*word) {
                pad if pad & !0xc0 == 0xd503_241f => ["bti", "bti c", "bti j", "bti jc"][pad as usize >> 6 & 3].into(),
                _ => decoded.to_string(),
            };
            for operand in decoded.operands {
                let Operand::PCOffset(offset) = operand else { continue };
                let from = if decoded.opcode == Opcode::ADRP { address & !0xfff } else { address };
                let absolute = from.wrapping_add_signed(offset);
                text = text.replace(&operand.to_string(), &format!("{absolute:#x}"));
                let is_branch = text.starts_with(['b', 'c', 't']);
                target = is_branch.then_some(absolute);
            }
        }
        let text = text.split_once(' ').map_or(text.clone(), |(name, operands)| format!("{name:6} {operands}"));
        Disassembled { address, length: 4, text, target }
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn arm64_reads_as_in_objdump_with_absolute_targets() {
        let words = [0xd503_245f_u32, 0xa9bf_7bfd, 0xb000_0000, 0x97ff_fffd, 0x2598_e3e0];
        let code = disassemble(EM_AARCH64, bytemuck::cast_slice(&words), 0x1000).unwrap();
        let (texts, targets): (Vec<_>, Vec<_>) = code.map(|it| (it.text, it.target)).unzip();
        assert_eq!(
            texts,
            ["bti    c", "stp    x29, x30, [sp, #-0x10]!", "adrp   x0, 0x2000", "bl     0x1000", ".inst  0x2598e3e0"]
        );
        assert_eq!(targets, [None, None, None, Some(0x1000), None]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_word_is_one_instruction_of_arm64(words in prop::collection::vec(any::<u32>(), 1000), address: u64) {
            prop_assert_eq!(disassemble(EM_AARCH64, bytemuck::cast_slice(&words), address).unwrap().count(), 1000);
        }
    }
}
