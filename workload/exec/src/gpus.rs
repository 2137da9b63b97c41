//! Which pairs CUDA or HIP shows this process, and in what order.

use crate::Environment;
use crate::manifest::Pair;

/// NVIDIA's pairs are named by UUID, and AMD's by PCI address.
pub fn is_nvidia(pairs: &[Pair]) -> bool {
    pairs.iter().any(|pair| pair.id.starts_with("GPU-"))
}

/// For each device number, the position of its pair. Never empty.
pub fn visible(pairs: &[Pair], environment: &Environment) -> Result<Vec<usize>, String> {
    // HIP chooses among the GPUs that the ROCr runtime below it has left.
    let filters: &[&str] = if is_nvidia(pairs) {
        &["CUDA_VISIBLE_DEVICES"]
    } else if environment.get("HIP_VISIBLE_DEVICES").is_some() {
        &["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"]
    } else {
        &["ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"]
    };
    let mut visible = Vec::from_iter(0..pairs.len());
    for name in filters {
        let Some(list) = environment.get(name) else {
            continue;
        };
        if !is_nvidia(pairs) && list.contains("GPU-") {
            return Err(format!(
                "{name} names AMD GPUs by UUID instead of by number"
            ));
        }
        visible = filtered(pairs, &visible, list);
        if visible.is_empty() {
            return Err(format!("{name} is {list:?}, which leaves no GPU"));
        }
    }
    Ok(visible)
}

/// The list ends at the first entry that does not name exactly one GPU.
fn filtered(pairs: &[Pair], before: &[usize], list: &str) -> Vec<usize> {
    let named = |entry: &str| {
        if !entry.starts_with("GPU-") {
            return before.get(entry.parse::<usize>().ok()?);
        }
        let mut matches = before.iter().filter(|&&at| pairs[at].id.starts_with(entry));
        matches.next().filter(|_| matches.next().is_none())
    };
    let mut after = Vec::new();
    for entry in list.split(',') {
        match named(entry.trim()) {
            Some(position) if after.contains(position) => {}
            Some(position) => after.push(*position),
            None => break,
        }
    }
    after
}

#[cfg(test)]
mod tests {
    use super::*;

    const AMD: [&str; 3] = ["0000:05:00.0", "0000:15:00.0", "0000:25:00.0"];
    const NVIDIA: [&str; 3] = ["GPU-aa10", "GPU-aa20", "GPU-bb30"];

    fn seen(ids: [&str; 3], words: &str) -> Result<Vec<usize>, String> {
        let pair = |id: &str| Pair {
            id: id.to_owned(),
            nics: Vec::new(),
            numa_node: None,
            cpus: Default::default(),
        };
        visible(&ids.map(pair), &Environment::of(words))
    }

    #[test]
    fn cuda_takes_numbers_and_unique_prefixes_up_to_the_first_bad_one() {
        for (words, expected) in [
            ("HIP_VISIBLE_DEVICES=1", &[0, 1, 2][..]),
            ("CUDA_VISIBLE_DEVICES=2,0", &[2, 0]),
            ("CUDA_VISIBLE_DEVICES=1,-1,0", &[1]),
            ("CUDA_VISIBLE_DEVICES=0,3,1", &[0]),
            ("CUDA_VISIBLE_DEVICES=GPU-b,GPU-aa2,GPU-aa", &[2, 1]),
        ] {
            assert_eq!(seen(NVIDIA, words).unwrap(), expected, "{words}");
        }
    }

    #[test]
    fn hip_numbers_what_rocr_has_left() {
        for (words, expected) in [
            ("ROCR_VISIBLE_DEVICES=2,1", &[2, 1][..]),
            ("ROCR_VISIBLE_DEVICES=2,1 HIP_VISIBLE_DEVICES=0", &[2]),
            ("ROCR_VISIBLE_DEVICES=2,1 CUDA_VISIBLE_DEVICES=1", &[1]),
            ("CUDA_VISIBLE_DEVICES=0 HIP_VISIBLE_DEVICES=1,1,2", &[1, 2]),
        ] {
            assert_eq!(seen(AMD, words).unwrap(), expected, "{words}");
        }
    }

    #[test]
    fn a_list_that_cannot_be_followed_is_named() {
        assert_eq!(
            seen(NVIDIA, "CUDA_VISIBLE_DEVICES=").unwrap_err(),
            r#"CUDA_VISIBLE_DEVICES is "", which leaves no GPU"#
        );
        assert_eq!(
            seen(AMD, "ROCR_VISIBLE_DEVICES=0,GPU-4b2c").unwrap_err(),
            "ROCR_VISIBLE_DEVICES names AMD GPUs by UUID instead of by number"
        );
    }
}
