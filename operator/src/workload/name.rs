//! The name of a workload's JobTopology.

use std::hash::Hasher;

use topo_crds::Workload;

use super::kinds::{VOLCANO_JOB, is_well_known};

/// The name is also a label's value.
const MAX_LENGTH: usize = 63;

/// `KIND-NAME`, with a digest where that would be invalid or might be another workload's.
/// Stored objects go by these names, so the rule must not change.
pub fn of(Workload { group, kind, name }: &Workload) -> String {
    let prefix = match (group.as_str(), kind.as_str()) {
        VOLCANO_JOB => "vcjob".to_owned(),
        _ => kind.to_ascii_lowercase(),
    };
    let plain = format!("{prefix}-{name}");
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_valid = |part: &str| {
        part.starts_with(is_plain)
            && part.ends_with(is_plain)
            && part.chars().all(|c| is_plain(c) || c == '-')
    };
    if is_well_known((group, kind)) && plain.len() <= MAX_LENGTH && plain.split('.').all(is_valid) {
        return plain;
    }
    let mut digest = fnv::FnvHasher::default();
    digest.write(format!("{group}/{kind}/{name}").as_bytes());
    let digest = format!("{:010x}", digest.finish() % (1 << 40));
    let mut stem = plain.to_ascii_lowercase().replace(|c| !is_plain(c), "-");
    stem.truncate(MAX_LENGTH - digest.len() - 1);
    format!("{}-{digest}", stem.trim_matches('-'))
        .trim_start_matches('-')
        .to_owned()
}
