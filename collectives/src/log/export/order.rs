//! Log viewers often export the newest line first.

use std::cmp::Ordering;
use std::collections::HashMap;

use super::Line;

pub fn oldest_first(mut lines: Vec<Line>) -> Vec<Line> {
    if by_times(&lines).then_with(|| by_content(&lines)).is_gt() {
        lines.reverse();
        if let Some(cut) = lines.first_mut().filter(|line| !line.text.ends_with(b"\n")) {
            cut.text.push(b'\n');
        }
    }
    lines
}

/// Greater if time mostly runs backwards. Several logs may follow each other in one file.
fn by_times(lines: &[Line]) -> Ordering {
    let steps = lines
        .windows(2)
        .filter_map(|two| Some(two[0].time?.cmp(&two[1].time?) as i64));
    let (balance, changes) = steps.fold((0, 0), |(sum, all), step| (sum + step, all + step.abs()));
    // A step or two may be the joints between such logs.
    if changes > 2 {
        balance.cmp(&0)
    } else {
        Ordering::Equal
    }
}

/// Greater if most processes end their start before they begin it.
fn by_content(lines: &[Line]) -> Ordering {
    let mut processes = HashMap::<_, [bool; 2]>::new();
    for line in lines {
        let text = String::from_utf8_lossy(&line.text);
        let Some((header, message)) = text.rsplit_once(" NCCL INFO ") else {
            continue;
        };
        let is_end = message.contains("Init COMPLETE");
        if is_end || message.contains("Init START") || message.starts_with("Using network") {
            // HOST:PID, without the thread.
            let process = header
                .rsplit(' ')
                .nth(1)
                .and_then(|it| Some(it.rsplit_once(':')?.0.to_owned()));
            processes.entry(process).or_insert([is_end; 2])[1] = is_end;
        }
    }
    let count = |ends| processes.values().filter(|own| **own == ends).count();
    count([true, false]).cmp(&count([false, true]))
}
