//! The source line of each instruction. 3.9, 3.10 and the later versions each have a table of their own.

use super::Version;

#[derive(Debug, Default)]
pub struct Lines {
    first: u32,
    /// Each line with the position from which it holds, ascending. 0 where there is none.
    starts: Vec<(u32, u32)>,
}

impl Lines {
    /// Positions are in the unit that the version's frames have: instructions in 3.10, and else bytes.
    pub(super) fn parse(table: &[u8], first: u32, version: Version) -> Self {
        let (mut position, mut line, mut starts) = (0, first, Vec::new());
        match version.minor {
            ..=9 => {
                starts.push((0, first));
                for &[bytes, step] in table.as_chunks().0 {
                    (position, line) = (position + u32::from(bytes), line.wrapping_add_signed((step as i8).into()));
                    starts.push((position, line));
                }
                return Self { first, starts };
            }
            10 => {
                for &[bytes, step] in table.as_chunks().0 {
                    let step = Some(step as i8).filter(|step| *step != i8::MIN);
                    line = line.wrapping_add_signed(step.unwrap_or(0).into());
                    starts.push((position, if step.is_some() { line } else { 0 }));
                    position += u32::from(bytes) / 2;
                }
            }
            // An entry is one byte with its top bit set, and some without.
            _ => {
                for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
                    let step = step_of_location(entry[0] >> 3 & 15, &entry[1..]);
                    line = line.wrapping_add_signed(step.unwrap_or(0));
                    starts.push((position, if step.is_some() { line } else { 0 }));
                    position += 2 * (u32::from(entry[0] & 7) + 1);
                }
            }
        }
        starts.push((position, 0));
        starts.dedup_by_key(|(_, line)| *line);
        starts.shrink_to_fit();
        Self { first, starts }
    }

    pub fn size(&self) -> usize {
        self.starts.capacity() * size_of::<(u32, u32)>()
    }

    /// 0 if it is not known.
    pub fn at(&self, position: u32) -> u32 {
        // A frame that has not begun points before its first instruction.
        if matches!(position as i32, -2..0) {
            return self.first;
        }
        self.starts[..self.starts.partition_point(|(start, _)| *start <= position)].last().map_or(0, |(_, line)| *line)
    }
}

/// None for instructions that have no line.
fn step_of_location(form: u8, rest: &[u8]) -> Option<i32> {
    match form {
        0..=9 => Some(0),
        10..=12 => Some(i32::from(form) - 10),
        13 | 14 => {
            // Six bits to a byte, the lowest first, and the very lowest is the sign.
            let last = rest.iter().take(5).position(|byte| byte & 0x40 == 0)?;
            let number = rest[..=last].iter().rev().fold(0, |number, byte| number << 6 | i32::from(byte & 0x3f));
            Some(if number & 1 == 0 { number >> 1 } else { -(number >> 1) })
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_bytes_give_ascending_positions(table: Vec<u8>, first: u32, minor in 9..=15u8, position: u32) {
            let lines = Lines::parse(&table, first, Version::released(minor));
            prop_assert!(lines.starts.is_sorted_by_key(|(start, _)| *start));
            let line = lines.at(position);
            prop_assert!(line == 0 || line == first || lines.starts.iter().any(|(_, known)| *known == line));
        }
    }
}
