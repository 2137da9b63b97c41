//! What the launcher says about this process.

use std::fmt;

use crate::Environment;

/// The variables for a local rank and for their number. The innermost launcher comes first:
/// torchrun is run under the others, and mpirun under Slurm, whose variables its ranks inherit.
const LAUNCHERS: [(&str, &str, &str); 3] = [
    ("torchrun", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    (
        "Open MPI",
        "OMPI_COMM_WORLD_LOCAL_RANK",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
    ),
    ("Hydra", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
];

/// A process's place among those that its launcher started in this container.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rank {
    launcher: &'static str,
    pub index: usize,
    /// Absent when the launcher gives only the index.
    pub count: Option<usize>,
}

impl Rank {
    /// `None` when no launcher started the process.
    pub fn find(environment: &Environment) -> Result<Option<Self>, String> {
        let number = |name: &str| {
            let parse = |text: &str| {
                (text.parse::<u16>().map(usize::from))
                    .map_err(|_| format!("{name} is {text:?}, not a number up to 65535"))
            };
            let text = environment.get(name).filter(|text| !text.is_empty());
            text.map(parse).transpose()
        };
        for (launcher, index, count) in LAUNCHERS {
            if let Some(count) = number(count)?
                && let Some(index) = number(index)?
            {
                return Self::counted(launcher, index, count).map(Some);
            }
        }
        // A batch script has a SLURM_LOCALID too, but belongs to no step.
        if let Some(list) = environment.get("SLURM_STEP_TASKS_PER_NODE")
            && let Some(index) = number("SLURM_LOCALID")?
        {
            let node = number("SLURM_NODEID")?.unwrap_or(0);
            let count = tasks_on_node(list, node).ok_or_else(|| {
                format!("SLURM_STEP_TASKS_PER_NODE is {list:?}, with no count for node {node}")
            })?;
            return Self::counted("Slurm", index, count).map(Some);
        }
        // Scripts copy another launcher's rank into LOCAL_RANK, so an index alone comes last.
        for (launcher, index, _) in LAUNCHERS {
            if let Some(index) = number(index)? {
                return Ok(Some(Self {
                    launcher,
                    index,
                    count: None,
                }));
            }
        }
        Ok(None)
    }

    fn counted(launcher: &'static str, index: usize, count: usize) -> Result<Self, String> {
        let rank = Self {
            launcher,
            index,
            count: Some(count),
        };
        if index >= count {
            return Err(format!("there is no {rank}"));
        }
        Ok(rank)
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "local rank {}", self.index)?;
        match self.count {
            Some(count) => write!(f, " of {count} ({})", self.launcher),
            None => Ok(()),
        }
    }
}

/// Reads Slurm's `2(x3),1`: two tasks on each of three nodes, then one.
fn tasks_on_node(list: &str, mut node: usize) -> Option<usize> {
    for item in list.split(',') {
        let (tasks, nodes) = match item.split_once("(x") {
            Some((tasks, nodes)) => (tasks, nodes.strip_suffix(')')?.parse().ok()?),
            None => (item, 1),
        };
        match node.checked_sub(nodes) {
            Some(later) => node = later,
            None => return tasks.parse::<u16>().ok().map(usize::from),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    const TORCHRUN: &str = "LOCAL_RANK=3 LOCAL_WORLD_SIZE=8";
    const OPEN_MPI: &str = "OMPI_COMM_WORLD_LOCAL_RANK=2 OMPI_COMM_WORLD_LOCAL_SIZE=4";
    const HYDRA: &str = "MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2";
    const SRUN: &str = "SLURM_LOCALID=4 SLURM_NODEID=3 SLURM_STEP_TASKS_PER_NODE=6(x3),5";

    fn found(words: &str) -> String {
        match Rank::find(&Environment::of(words)) {
            Ok(rank) => rank.map_or("none".to_owned(), |rank| rank.to_string()),
            Err(error) => error,
        }
    }

    #[test]
    fn the_innermost_launcher_counts() {
        for (words, expected) in [
            (format!("{SRUN} {OPEN_MPI} {TORCHRUN}"), "3 of 8 (torchrun)"),
            (format!("{HYDRA} {TORCHRUN}"), "3 of 8 (torchrun)"),
            (format!("{SRUN} {OPEN_MPI}"), "2 of 4 (Open MPI)"),
            (format!("{SRUN} {HYDRA}"), "1 of 2 (Hydra)"),
            (format!("{SRUN} LOCAL_RANK=0"), "4 of 5 (Slurm)"),
            (format!("{HYDRA} LOCAL_RANK=-1"), "1 of 2 (Hydra)"),
            ("LOCAL_RANK=5".to_owned(), "5"),
        ] {
            assert_eq!(found(&words), format!("local rank {expected}"));
        }
    }

    #[test]
    fn a_batch_script_is_no_rank() {
        let batch = "SLURM_LOCALID=0 SLURM_NODEID=0 SLURM_TASKS_PER_NODE=8 SLURM_JOB_ID=7";
        assert_eq!(found(batch), "none");
        assert_eq!(found("LOCAL_RANK= LOCAL_WORLD_SIZE=8"), "none");
    }

    #[test]
    fn nonsense_is_named() {
        assert_eq!(
            found("LOCAL_RANK=x LOCAL_WORLD_SIZE=2"),
            r#"LOCAL_RANK is "x", not a number up to 65535"#
        );
        assert_eq!(
            found("MPI_LOCALRANKID=0 MPI_LOCALNRANKS=0"),
            "there is no local rank 0 of 0 (Hydra)"
        );
        for list in ["2(x3", "2(x0)", "2(x)", "", "2", "1,x"] {
            let words = format!("SLURM_LOCALID=0 SLURM_NODEID=1 SLURM_STEP_TASKS_PER_NODE={list}");
            assert!(found(&words).ends_with("no count for node 1"), "{list}");
        }
    }

    #[test]
    fn every_node_finds_its_count_in_slurms_list() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let counts = Vec::from_iter((0..random.usize(1..12)).map(|_| random.usize(9..12)));
            let items = counts.chunk_by(PartialEq::eq).map(|run| match run {
                [tasks] => tasks.to_string(),
                _ => format!("{}(x{})", run[0], run.len()),
            });
            let list = Vec::from_iter(items).join(",");
            for node in 0..=counts.len() {
                assert_eq!(tasks_on_node(&list, node), counts.get(node).copied());
            }
        }
    }
}
