//! What a register or a word of the stack holds, when instructions are run on symbols instead of numbers.

/// A register's value when the run began, plus an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sum {
    pub base: u8,
    pub offset: i64,
}

impl Sum {
    pub fn plus(self, offset: i64) -> Self {
        Self { offset: self.offset.wrapping_add(offset), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Is(Sum),
    /// What the memory at that address held when the run began, plus a constant.
    Loaded(Sum, i64),
    Unknown,
}

impl Value {
    pub fn initial(register: u8) -> Self {
        Self::Is(Sum { base: register, offset: 0 })
    }

    pub fn plus(self, offset: i64) -> Self {
        match self {
            Self::Is(sum) => Self::Is(sum.plus(offset)),
            Self::Loaded(address, addend) => Self::Loaded(address, addend.wrapping_add(offset)),
            Self::Unknown => Self::Unknown,
        }
    }
}
