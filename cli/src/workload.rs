//! Workloads as a command line names them.

use topo_crds::Workload;

/// `job/train`.
pub fn reference(workload: &Workload) -> String {
    format!("{}/{}", short_kind(workload), workload.name)
}

/// Whether `given`, in lower case, is its kind: singular or plural, and perhaps with the API group.
pub fn is_of_kind(workload: &Workload, given: &str) -> bool {
    let is = |given: &str, kind: String| given == kind || given == kind + "s";
    match given.split_once('.') {
        Some((kind, group)) => {
            group == workload.group && is(kind, workload.kind.to_ascii_lowercase())
        }
        None => is(given, short_kind(workload)),
    }
}

/// As for kubectl, `job` is Kubernetes' own and Volcano's is `vcjob`.
fn short_kind(workload: &Workload) -> String {
    match (workload.group.as_str(), workload.kind.as_str()) {
        ("batch.volcano.sh", "Job") => "vcjob".to_owned(),
        (_, kind) => kind.to_ascii_lowercase(),
    }
}
