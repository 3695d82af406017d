//! HotSpot's packed numbers, UNSIGNED5: up to five bytes, of which the high values say that more follow.

pub struct Numbers<'a> {
    pub bytes: &'a [u8],
    /// From 20, no byte is 0.
    excluded: u32,
}

impl<'a> Numbers<'a> {
    pub fn new(bytes: &'a [u8], version: u32) -> Self {
        Self { bytes, excluded: (version >= 20).into() }
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        const FIRST_HIGH: u8 = 192;
        let mut sum = 0u32;
        for shift in (0..30).step_by(6) {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte).checked_sub(self.excluded)? << shift);
            if byte < FIRST_HIGH {
                break;
            }
        }
        Some(sum)
    }

    pub fn signed(&mut self) -> Option<i32> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
    }
}
