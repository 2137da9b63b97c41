//! Tells a rank that is late again and again from one that has paused once, by the times of its last operations.

use crate::layout::membership::{ARRIVALS, ENTERED, LAST_ARRIVALS, WORDS};

/// In nanoseconds, as the next is. Less is the jitter of any CPU.
const LEAST_LATENESS: u64 = 100_000_000;
const RECENT: u64 = 20_000_000_000;

/// When a rank came late, and by how much.
type Delay = (u64, u64);

/// For each of one container's ranks of one communicator. All have `reached` this many operations.
pub fn are_late_again(ranks: &[&[u64; WORDS]], reached: u64) -> Vec<bool> {
    let foremost = ranks.iter().map(|words| words[ENTERED]).max().unwrap_or(0);
    let arrival = |words: &[u64; WORDS], number: u64| {
        let sum = |number: u64| words[ARRIVALS + number as usize % LAST_ARRIVALS];
        sum(number).wrapping_sub(sum(number - 1))
    };
    let earliest = |number| {
        ranks
            .iter()
            .map(|words| arrival(words, number))
            .min()
            .unwrap_or(0)
    };
    let numbers = foremost.saturating_sub(LAST_ARRIVALS as u64 - 3).max(1)..=reached;
    let firsts = Vec::from_iter(numbers.map(|number| (number, earliest(number))));
    let newest = firsts.last().map_or(0, |(_, time)| *time);
    let of_rank = |words: &&[u64; WORDS]| {
        let mut delays = Vec::<Delay>::new();
        for &(number, first) in firsts
            .iter()
            .filter(|(_, time)| time.abs_diff(newest) < RECENT)
        {
            let own = arrival(words, number);
            // Until the others have waited for it, it is still the same delay.
            if own - first >= LEAST_LATENESS && delays.last().is_none_or(|(last, _)| first > *last)
            {
                delays.push((own, own - first));
            }
        }
        is_repeated(&delays)
    };
    ranks.iter().map(of_rank).collect()
}

/// The longest delay must have one like it so near that they cost a fifth of the time.
fn is_repeated(delays: &[Delay]) -> bool {
    let Some(&(time, longest)) = delays.iter().max_by_key(|(_, length)| length) else {
        return false;
    };
    delays.iter().any(|&(other, length)| {
        other != time && length >= longest / 2 && other.abs_diff(time) / 5 <= length
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each operation has the time of the first rank, and how much later the second comes, in milliseconds.
    fn is_late_again(operations: &[(u64, u64)]) -> bool {
        let mut ranks = [[0; WORDS]; 2];
        for (number, (time, delay)) in operations.iter().enumerate() {
            for (words, time) in ranks.iter_mut().zip([*time, time + delay]) {
                words[ARRIVALS + number + 1] = words[ARRIVALS + number] + time * 1_000_000;
                words[ENTERED] += 1;
            }
        }
        let found = are_late_again(&ranks.each_ref(), operations.len() as u64);
        assert!(!found[0]);
        found[1]
    }

    #[test]
    fn only_delays_that_are_apart_alike_and_near_are_repeated() {
        assert!(is_late_again(&[(1000, 900), (3000, 800)]));
        assert!(!is_late_again(&[(1000, 900), (1001, 900), (3000, 0)]));
        assert!(!is_late_again(&[(1000, 150), (2000, 150), (3000, 4000)]));
        assert!(!is_late_again(&[(1000, 900), (9000, 900)]));
    }
}
