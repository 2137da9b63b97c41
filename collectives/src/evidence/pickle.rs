//! Reads a pickle that holds only numbers, strings, lists and dictionaries. Nothing in it is run.

use std::collections::HashMap;

use serde_json::{Map, Value};

/// A dump is five levels deep.
const MAX_DEPTH: usize = 16;
/// A pickle can refer to one value many times. It may grow this much by that.
const MAX_GROWTH: usize = 64;

/// Why a pickle is refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PickleError {
    /// It is no whole pickle.
    #[error("the pickle is cut short or damaged")]
    Damaged,
    /// It has this opcode.
    #[error("the pickle holds more than data, such as a class or a call (opcode {0:#04x})")]
    NotData(u8),
    /// It is past a limit.
    #[error("the pickle is nested too deeply, or repeats its values too often")]
    TooLarge,
}

use PickleError::{Damaged, NotData, TooLarge};

/// Containers hold positions among all items, so one can be in several.
enum Item {
    Plain(Value),
    List(Vec<usize>),
    /// Keys and values in turn.
    Dictionary(Vec<usize>),
}

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    items: Vec<Item>,
    stack: Vec<usize>,
    marks: Vec<usize>,
    memo: HashMap<u64, usize>,
}

/// The values under the key `skipped` are left out.
pub fn read(bytes: &[u8], skipped: &str) -> Result<Value, PickleError> {
    let mut machine = Machine {
        rest: bytes,
        ..Machine::default()
    };
    loop {
        match machine.take(1)?[0] {
            b'.' => {
                let top = machine.stack.pop().ok_or(Damaged)?;
                return machine.value(
                    top,
                    skipped,
                    MAX_DEPTH,
                    &mut bytes.len().saturating_mul(MAX_GROWTH),
                );
            }
            opcode => machine.step(opcode)?,
        }
    }
}

impl<'a> Machine<'a> {
    fn step(&mut self, opcode: u8) -> Result<(), PickleError> {
        let item = match opcode {
            b'N' => Item::Plain(Value::Null),
            0x88 | 0x89 => Item::Plain((opcode == 0x88).into()),
            b'K' => Item::Plain(self.number(1)?.into()),
            b'M' => Item::Plain(self.number(2)?.into()),
            b'J' => Item::Plain((self.number(4)? as i32).into()),
            b'G' => Item::Plain(f64::from_bits(self.number(8)?.swap_bytes()).into()),
            0x8a => self.long()?,
            0x8c => self.text(1)?,
            b'X' => self.text(4)?,
            b']' | b')' => Item::List(Vec::new()),
            b'}' => Item::Dictionary(Vec::new()),
            b't' => Item::List(self.marked()?),
            0x85..=0x87 => Item::List(self.last((opcode - 0x84).into())?),
            _ => return self.rearrange(opcode),
        };
        self.stack.push(self.items.len());
        self.items.push(item);
        Ok(())
    }

    /// The opcodes that make no new value.
    fn rearrange(&mut self, opcode: u8) -> Result<(), PickleError> {
        let width = if matches!(opcode, b'q' | b'h' | 0x80) {
            1
        } else {
            4
        };
        match opcode {
            // The protocol's version, and the length of a frame.
            0x80 => drop(self.take(width)?),
            0x95 => drop(self.take(8)?),
            b'(' => self.marks.push(self.stack.len()),
            b'q' | b'r' | 0x94 => {
                let key = if opcode == 0x94 {
                    self.memo.len() as u64
                } else {
                    self.number(width)?
                };
                self.memo.insert(key, *self.stack.last().ok_or(Damaged)?);
            }
            b'h' | b'j' => {
                let key = self.number(width)?;
                self.stack.push(*self.memo.get(&key).ok_or(Damaged)?);
            }
            b'a' | b's' | b'e' | b'u' => {
                let new = match opcode {
                    b'a' => self.last(1)?,
                    b's' => self.last(2)?,
                    _ => self.marked()?,
                };
                match &mut self.items[*self.stack.last().ok_or(Damaged)?] {
                    Item::List(own) | Item::Dictionary(own) => own.extend(new),
                    Item::Plain(_) => return Err(Damaged),
                }
            }
            _ => return Err(NotData(opcode)),
        }
        Ok(())
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], PickleError> {
        self.rest.split_off(..length).ok_or(Damaged)
    }

    fn number(&mut self, width: usize) -> Result<u64, PickleError> {
        let bytes = self.take(width)?.iter().rev();
        Ok(bytes.fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// One that needs more than 64 bits is read as null.
    fn long(&mut self) -> Result<Item, PickleError> {
        let width = self.number(1)? as usize;
        let bits = self.number(width)? as i64;
        let unused = 8_usize.checked_sub(width).map(|bytes| (8 * bytes).min(63));
        Ok(Item::Plain(
            unused.map(|unused| bits << unused >> unused).into(),
        ))
    }

    fn text(&mut self, width: usize) -> Result<Item, PickleError> {
        let length = self.number(width)? as usize;
        Ok(Item::Plain(
            String::from_utf8_lossy(self.take(length)?).into(),
        ))
    }

    fn last(&mut self, count: usize) -> Result<Vec<usize>, PickleError> {
        let start = self.stack.len().checked_sub(count).ok_or(Damaged)?;
        Ok(self.stack.split_off(start))
    }

    fn marked(&mut self) -> Result<Vec<usize>, PickleError> {
        let mark = self.marks.pop().ok_or(Damaged)?;
        self.last(self.stack.len().checked_sub(mark).ok_or(Damaged)?)
    }

    /// `room` is about how many bytes it may still make.
    fn value(
        &self,
        at: usize,
        skipped: &str,
        depth: usize,
        room: &mut usize,
    ) -> Result<Value, PickleError> {
        let size = match &self.items[at] {
            Item::Plain(Value::String(text)) => text.len(),
            _ => 0,
        };
        *room = room
            .checked_sub(size_of::<Value>() + size)
            .ok_or(TooLarge)?;
        let mut inner =
            |&at: &usize| self.value(at, skipped, depth.checked_sub(1).ok_or(TooLarge)?, room);
        match &self.items[at] {
            Item::Plain(value) => Ok(value.clone()),
            Item::List(items) => items.iter().map(inner).collect(),
            Item::Dictionary(items) => {
                let mut map = Map::new();
                for entry in items.chunks_exact(2) {
                    let key = match inner(&entry[0])? {
                        Value::String(text) => text,
                        other => other.to_string(),
                    };
                    if key != skipped {
                        map.insert(key, inner(&entry[1])?);
                    }
                }
                Ok(map.into())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn data_is_read_as_python_writes_it() {
        let pickle = b"\x80\x02}q\x00(X\x01\x00\x00\x00aq\x01]q\x02(K\x01M\x00\x01J\xff\xff\xff\xff\x8a\x05\x00\x00\x00\x00\xffG?\xf8\x00\x00\x00\x00\x00\x00N\x88h\x01h\x01\x86q\x03eK\x07)X\x01\x00\x00\x00zh\x02u.";
        let expected =
            json!({"a": [1, 256, -1, -(1_i64 << 32), 1.5, null, true, ["a", "a"]], "7": []});
        assert_eq!(read(pickle, "z"), Ok(expected));
        assert!((0..pickle.len()).all(|end| read(&pickle[..end], "z") == Err(Damaged)));
    }

    #[test]
    fn a_class_a_cycle_and_a_value_that_doubles_itself_are_refused() {
        assert_eq!(read(b"\x80\x02cdatetime\ndate\n.", ""), Err(NotData(b'c')));
        assert_eq!(read(b"]q\x00h\x00a.", ""), Err(TooLarge));
        let doubling = [&b"N"[..], &b"q\x00h\x00\x86".repeat(15), b"."].concat();
        assert_eq!(read(&doubling, ""), Err(TooLarge));
    }
}
