//! Changes to text that libFuzzer's own, which know only bytes, seldom make.

use std::ops::Range;

use fastrand::Rng;

/// The ends of the number types, and of Topo's limits.
const EDGES: &str = "0 1 2 -1 64 65 255 256 511 512 1024 16383 65535 1048575 1048576 2147483648 \
    4294967295 9223372036854775808 18446744073709551615 ffffffff 1e308 1e-320 NaN";

/// Puts an edge value in a number's place, or drops or copies some lines.
pub fn mutate(input: &mut Vec<u8>, rng: &mut Rng) {
    let numbers = runs(input, |byte| byte.is_ascii_digit());
    let lines = runs(input, |byte| byte != b'\n');
    let some_lines = |rng: &mut Rng| {
        let first = rng.choice(0..lines.len())?;
        let last = (first + rng.usize(..8).saturating_sub(4)).min(lines.len() - 1);
        Some(lines[first].start..input.len().min(lines[last].end + 1))
    };
    let change = match rng.u8(..4) {
        0 => some_lines(rng).map(|dropped| (dropped, Vec::new())),
        1 => (some_lines(rng).zip(rng.choice(&lines)))
            .map(|(copied, before)| (before.start..before.start, input[copied].to_vec())),
        _ => (rng.choice(numbers)).zip(rng.choice(Vec::from_iter(EDGES.split(' '))).map(Vec::from)),
    };
    if let Some((place, bytes)) = change {
        input.splice(place, bytes);
    }
}

fn runs(input: &[u8], belongs: impl Fn(u8) -> bool) -> Vec<Range<usize>> {
    let mut end = 0;
    let chunks = input.chunk_by(|&a, &b| belongs(a) == belongs(b));
    let place = |chunk: &[u8]| {
        end += chunk.len();
        belongs(chunk[0]).then(|| end - chunk.len()..end)
    };
    chunks.filter_map(place).collect()
}
