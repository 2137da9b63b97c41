//! Takes a line apart from the front.

#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Passes `text`, if that comes next.
    pub fn eat(&mut self, text: &str) -> Option<()> {
        self.0 = self.0.strip_prefix(text.as_bytes())?;
        Some(())
    }

    pub fn take_while(&mut self, belongs: impl Fn(u8) -> bool) -> &'a [u8] {
        let length = self.0.iter().take_while(|&&byte| belongs(byte)).count();
        let (taken, rest) = self.0.split_at(length);
        self.0 = rest;
        taken
    }

    /// The word after any spaces.
    pub fn word(&mut self) -> &'a [u8] {
        self.take_while(|byte| byte == b' ');
        self.take_while(|byte| byte != b' ')
    }

    /// Passes all up to `text`, and that too.
    pub fn skip_past(&mut self, text: &str) -> Option<()> {
        self.0 = &self.0[memchr::memmem::find(self.0, text.as_bytes())? + text.len()..];
        Some(())
    }

    pub fn number(&mut self) -> Option<u32> {
        decimal(self.take_while(|byte| byte.is_ascii_digit()))
    }

    /// A number below `end`, and then `text`.
    pub fn number_below(&mut self, end: u32, text: &str) -> Option<u32> {
        let number = self.number().filter(|&number| number < end)?;
        self.eat(text).map(|()| number)
    }
}

pub fn decimal(digits: &[u8]) -> Option<u32> {
    let add = |sum: u32, digit: &u8| {
        sum.checked_mul(10)?
            .checked_add(char::from(*digit).to_digit(10)?)
    };
    digits
        .iter()
        .try_fold(0, add)
        .filter(|_| !digits.is_empty())
}

pub fn hexadecimal(word: &[u8]) -> Option<u64> {
    let digits = word.strip_prefix(b"0x").unwrap_or(word);
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}
