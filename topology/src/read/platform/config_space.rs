//! Two registers of PCI configuration space. Without root, only its first 64 bytes can be read.

const HEADER: usize = 0x40;
const EXTENDED: usize = 0x100;
pub const WHOLE: usize = 0x1000;
const STATUS: usize = 0x06;
const HAS_CAPABILITIES: u8 = 0x10;
const FIRST_CAPABILITY: usize = 0x34;
const EXPRESS: u8 = 0x10;
const DEVICE_CONTROL: usize = 0x08;
const RELAXED_ORDERING: u16 = 0x10;
const ACS: u16 = 0x000d;
const ACS_CONTROL: usize = 0x06;

fn word(space: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_le_bytes(*space.get(offset..)?.first_chunk()?))
}

fn device_control(space: &[u8]) -> Option<u16> {
    if space.get(STATUS)? & HAS_CAPABILITIES == 0 {
        return None;
    }
    let mut offset = usize::from(space.get(FIRST_CAPABILITY)? & !3);
    for _ in 0..EXTENDED / 4 {
        match *space.get(offset..).filter(|_| offset >= HEADER)? {
            [EXPRESS, ..] => return word(space, offset + DEVICE_CONTROL),
            [_, next, ..] => offset = usize::from(next & !3),
            _ => break,
        }
    }
    None
}

/// A virtual function's register reads as zero, and that of a device that is gone as all ones.
pub fn relaxed_ordering(space: &[u8]) -> Option<bool> {
    let control = device_control(space).filter(|&control| control != 0 && control != u16::MAX)?;
    Some(control & RELAXED_ORDERING != 0)
}

/// 0 for a port without ACS. None if `space` ends before the list of capabilities does.
pub fn acs_control(space: &[u8]) -> Option<u16> {
    let mut offset = EXTENDED;
    for _ in 0..WHOLE / 4 {
        match (
            word(space, offset)?,
            usize::from(word(space, offset + 2)? >> 4 & !3),
        ) {
            (u16::MAX, _) => break,
            (ACS, _) => return word(space, offset + ACS_CONTROL),
            (_, ..EXTENDED) => return Some(0),
            (_, next) => offset = next,
        }
    }
    None
}

/// A space with the same two registers and nothing else. The real one holds a serial number.
pub fn reduced(space: &[u8]) -> Vec<u8> {
    let mut reduced = vec![0; HEADER + 0x10];
    if let Some(control) = device_control(space) {
        (reduced[STATUS], reduced[FIRST_CAPABILITY]) = (HAS_CAPABILITIES, HEADER as u8);
        reduced[HEADER] = EXPRESS;
        reduced[HEADER + DEVICE_CONTROL..][..2].copy_from_slice(&control.to_le_bytes());
    }
    if let Some(control) = acs_control(space) {
        reduced.resize(EXTENDED, 0);
        reduced.extend([ACS, 0x0001, 0, control].map(u16::to_le_bytes).concat());
    }
    reduced
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_give_the_same_answers_once_reduced() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut known = [0; 2];
        for _ in 0..2000 {
            let length = [0, 7, HEADER, EXTENDED, 0x400, WHOLE][random.usize(..6)];
            // Few values, so that lists are long, loop, and meet the capabilities sought.
            let byte = || [0, 0, 0x0d, 0x10, 0x10, 0x50, 0x14, 0xff][random.usize(..8)];
            let space = Vec::from_iter(std::iter::repeat_with(byte).take(length));
            let answers = |space: &[u8]| (relaxed_ordering(space), acs_control(space));
            let (ordering, acs) = answers(&space);
            assert_eq!(answers(&reduced(&space)), (ordering, acs));
            assert!(length > HEADER || (ordering, acs) == (None, None));
            known[0] += u32::from(ordering.is_some());
            known[1] += u32::from(acs.is_some_and(|control| control != 0));
        }
        assert!(known.iter().all(|&count| count > 10), "{known:?}");
    }
}
