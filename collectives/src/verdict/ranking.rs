//! From the evidence of all sources to the one cause that explains the rest.

use std::collections::{BTreeMap, BTreeSet};

use topo_topology::{Code, counted, ranges};

use super::Culprit;
use super::symptom::Symptom;
use crate::evidence::{Absence, Absentee, Evidence, Failure, FailureKind, Setup, Wait};

/// In seconds. An error that the program may have caught explains nothing that begins later than this.
const AFTERMATH: i64 = 120;
const LISTED_RANKS: usize = 64;

/// Why ranks wait, or why the job has failed. None if nothing shows that it does or has.
/// `counted` is what the profiler or the hardware's counters show.
pub fn explain(evidence: &Evidence, counted: Option<Symptom>, serves: bool) -> Option<Symptom> {
    let waits = Vec::from_iter(
        evidence
            .waits
            .iter()
            .filter(|wait| !(serves && wait.is_broadcast)),
    );
    let reported = awaited(&waits).or_else(|| unexplained(&waits, &evidence.timed_out));
    let mut wait = blame_silence(surer(counted, reported), evidence);
    if let Some(wait) = &mut wait {
        wait.is_final = !evidence.timed_out.is_empty();
    }
    let symptom = match (cause(evidence, wait.as_ref()), wait) {
        // Kubernetes evicts the pods of a node that it has lost, and their peers' transfers fail.
        (failure, Some(wait)) if wait.cause == Code::NodeSilent => Symptom {
            is_final: wait.is_final || failure.is_some_and(|it| it.is_fatal),
            ..wait
        },
        (Some(failure), wait) => of_failure(failure, wait, &evidence.setups),
        (None, wait) => wait?,
    };
    Some(blame_hardware(symptom, evidence))
}

/// The profiler sees messages and links, and so also the ranks that only seem absent to the other sources.
fn surer(counted: Option<Symptom>, reported: Option<Symptom>) -> Option<Symptom> {
    let (Some(own), Some(other)) = (&counted, &reported) else {
        return counted.or(reported);
    };
    let is_among = |one: &Culprit| own.culprits.iter().any(|it| it.rank == one.rank);
    let knows_more = match (own.cause, other.cause) {
        (_, Code::TimedOut) | (Code::RankStopped | Code::LinkBlocked, _) => false,
        (Code::RankMissing | Code::LinksSilent, _)
        | (_, Code::RankStopped | Code::OperationsDiffer) => true,
        _ => other.culprits.len() < own.culprits.len() && other.culprits.iter().all(is_among),
    };
    if knows_more { reported } else { counted }
}

/// A node whose agent is merely down is silent too, so ranks must be missed, or Kubernetes must have lost it.
fn blame_silence(wait: Option<Symptom>, evidence: &Evidence) -> Option<Symptom> {
    let silent = &evidence.silent;
    let is_silent = |who: &&Culprit| silent.iter().any(|it| it.pod == who.pod);
    let is_unplaced =
        |wait: &Symptom| wait.is_guess || wait.culprits.iter().all(|it| it.pod.is_none());
    let culprits = match &wait {
        _ if silent.is_empty() => return wait,
        Some(wait)
            if wait.cause == Code::RankStopped && wait.culprits.iter().any(|it| is_silent(&it)) =>
        {
            wait.culprits.iter().filter(is_silent).cloned().collect()
        }
        Some(wait) if is_unplaced(wait) => silent.clone(),
        None if evidence.is_node_lost => silent.clone(),
        _ => return wait,
    };
    Some(Symptom {
        is_guess: !evidence.is_node_lost
            && wait
                .as_ref()
                .is_some_and(|it| it.cause != Code::RankStopped),
        are_all_at_fault: true,
        since: wait.as_ref().and_then(|it| it.since),
        seconds: wait.map_or(0, |it| it.seconds),
        ..Symptom::new(
            Code::NodeSilent,
            culprits,
            "is on a node that has stopped reporting".to_owned(),
        )
    })
}

/// Of several suspects, the only one whose hardware has a finding. Where none is known, a GPU that has a fault.
pub fn blame_hardware(mut symptom: Symptom, evidence: &Evidence) -> Symptom {
    let has_finding = |who: &&Culprit| {
        evidence
            .findings
            .iter()
            .any(|(it, _)| (&it.pod, it.gpu) == (&who.pod, who.gpu))
    };
    let faulty = evidence
        .findings
        .iter()
        .filter(|(_, is_fault)| *is_fault)
        .map(|(who, _)| who);
    if symptom.is_ambiguous()
        && let [only] = Vec::from_iter(symptom.culprits.iter().filter(has_finding))[..]
    {
        let others = counted(symptom.culprits.len() - 1, "other rank");
        symptom.evidence += &format!(". That fits {others} too, whose hardware shows nothing");
        (symptom.culprits, symptom.is_guess) = (vec![only.clone()], true);
    } else if (symptom.culprits.is_empty() || symptom.cause == Code::RankFailed)
        && faulty.clone().next().is_some()
    {
        let outcome = if symptom.is_failure {
            "has failed"
        } else {
            "stands still"
        };
        let fault = Symptom::new(
            Code::PairFaulty,
            faulty.cloned(),
            format!("has a fault, and the job {outcome}"),
        );
        (symptom.cause, symptom.culprits, symptom.evidence) =
            (fault.cause, fault.culprits, fault.evidence);
        symptom.are_all_at_fault = true;
    }
    symptom
}

/// The ranks that others wait for, and that wait for nobody.
fn awaited(waits: &[&Wait]) -> Option<Symptom> {
    let all = waits
        .iter()
        .flat_map(|&wait| wait.absentees.iter().map(move |it| (wait, it)));
    let standing = |(_, it): &(&Wait, &Absentee)| (it.is_waiting, cause_of(&it.absence).0);
    let best = all.clone().map(|it| standing(&it)).min()?;
    let mut blames = BTreeMap::<_, (f64, &Wait, &Absentee)>::new();
    for (wait, it) in all.filter(|it| standing(it) == best) {
        let blame = blames
            .entry((it.who.rank, &it.who.node, it.who.pid))
            .or_insert((0.0, wait, it));
        blame.0 += 1.0 / wait.absentees.len() as f64;
        if wait.waiters > blame.1.waiters {
            (blame.1, blame.2) = (wait, it);
        }
    }
    let most = blames.values().map(|(blame, ..)| *blame).reduce(f64::max)?;
    let (_, wait, first) = *blames.values().find(|(blame, ..)| *blame == most)?;
    // Otherwise a rank may wait where the source cannot see, as RAS cannot in a send.
    let are_all_at_fault =
        !first.is_waiting && (wait.is_complete || first.absence == Absence::Stopped);
    let culprits = blames
        .values()
        .filter(|(blame, ..)| are_all_at_fault || *blame == most);
    let (operation, waiters) = (&wait.operation, waiters(wait));
    let evidence = match &first.absence {
        Absence::Stopped => {
            format!("is stopped, has ended or has left, and is missing from {operation}")
        }
        Absence::Different(call) => {
            format!("has called {call} as {operation}, while its peers have called something else")
        }
        Absence::Unfinished => format!(
            "has not finished an operation that its peers have, so that {waiters} in {operation}"
        ),
        Absence::NotStarted => format!("has queued {operation}, and its GPU has not begun it"),
        Absence::NotEntered => format!("has not entered {operation}, in which {waiters}"),
        Absence::NotWaiting => format!("has not timed out, while {waiters} in {operation}"),
        Absence::Unheard => format!("has reported nothing, while {waiters} in {operation}"),
    };
    let is_tie = matches!(first.absence, Absence::Different(_))
        && wait.absentees.len() >= wait.waiters as usize;
    Some(Symptom {
        communicator: wait.communicator,
        is_guess: first.is_waiting || first.absence == Absence::Unheard,
        are_all_at_fault: are_all_at_fault && !is_tie,
        is_complete: wait.is_complete,
        since: wait.since,
        quotes: Vec::from_iter(wait.quote.clone()),
        ..Symptom::new(
            cause_of(&first.absence).1,
            culprits.map(|(.., it)| it.who.clone()),
            evidence,
        )
    })
}

/// With its place among the others, the surest first.
fn cause_of(absence: &Absence) -> (u8, Code) {
    match absence {
        Absence::Stopped => (0, Code::RankStopped),
        Absence::Different(_) => (1, Code::OperationsDiffer),
        Absence::Unfinished | Absence::NotStarted => (2, Code::GpuStalled),
        Absence::NotEntered => (3, Code::RankAbsent),
        Absence::NotWaiting => (4, Code::RankAbsent),
        Absence::Unheard => (5, Code::RankMissing),
    }
}

fn waiters(wait: &Wait) -> String {
    let verb = if wait.waiters == 1 { "waits" } else { "wait" };
    format!("{} {verb}", counted(wait.waiters as usize, "rank"))
}

fn unexplained(waits: &[&Wait], timed_out: &BTreeSet<u32>) -> Option<Symptom> {
    let wait = waits
        .iter()
        .filter(|wait| wait.quote.is_some())
        .max_by_key(|wait| wait.waiters)?;
    let more = if timed_out.len() > LISTED_RANKS {
        ",…"
    } else {
        ""
    };
    let evidence = format!(
        "has timed out in {}. {} ({}{more}) waited, so the culprit is none of them, unless that is all ranks and the network has failed",
        wait.operation,
        counted(timed_out.len(), "rank"),
        ranges(timed_out.iter().copied().take(LISTED_RANKS)),
    );
    Some(Symptom {
        is_guess: true,
        since: wait.since,
        quotes: Vec::from_iter(wait.quote.clone()),
        ..Symptom::new(Code::TimedOut, [], evidence)
    })
}

/// The failure that the others follow from, and that explains the wait if there is one.
fn cause<'a>(evidence: &'a Evidence, wait: Option<&Symptom>) -> Option<&'a Failure> {
    let fatal = evidence.failures.iter().filter(|it| it.is_fatal);
    let outbreak = wait.map(|it| it.since).or(fatal.map(|it| it.time).min())?;
    let is_timely = |failure: &&Failure| {
        failure.is_fatal
            || failure
                .time
                .zip(outbreak)
                .is_none_or(|(own, outbreak)| own >= outbreak.saturating_sub(AFTERMATH))
    };
    let explains = |failure: &&Failure| {
        let Some(wait) = wait else { return true };
        let (who, is_of_network) = (
            &failure.who,
            (FailureKind::Dma..FailureKind::Exit).contains(&failure.kind),
        );
        let may_be = |culprit: &Culprit| match (
            who.rank.zip(culprit.rank),
            who.pod.as_ref().zip(culprit.pod.as_ref()),
        ) {
            (Some((own, other)), _) => own == other,
            (_, Some((own, other))) => own == other,
            _ => failure.kind < FailureKind::Exit,
        };
        let has_waited = who
            .rank
            .is_some_and(|rank| evidence.timed_out.contains(&rank));
        match wait.is_guess {
            // Its ranks stand still only because of it, and RAS cannot see a network.
            _ if failure.is_fatal && evidence.timed_out.is_empty() && !wait.is_complete => {
                failure.kind < FailureKind::Exit || wait.culprits.iter().any(may_be)
            }
            true => is_of_network || !has_waited && failure.kind < FailureKind::Exit,
            false => {
                failure.kind < FailureKind::Exit
                    && !is_of_network
                    && wait.culprits.iter().any(may_be)
            }
        }
    };
    let candidates = evidence.failures.iter().filter(is_timely).filter(explains);
    candidates.min_by_key(|it| (it.kind, it.time, it.who.rank.is_none()))
}

fn of_failure(failure: &Failure, wait: Option<Symptom>, setups: &[(Culprit, Setup)]) -> Symptom {
    let peer = failure.peer.as_ref().map(|address| {
        let host = setups
            .iter()
            .find(|(_, setup)| setup.address.as_ref() == Some(address));
        (address, host.map(|(host, _)| host))
    });
    let named_peer = match peer {
        Some((address, Some(host))) => format!("{} ({address})", name_of(host)),
        Some((address, None)) => address.clone(),
        None => "its peer".to_owned(),
    };
    let (cause, evidence) = match failure.kind {
        FailureKind::Evicted => (Code::PodEvicted, "was evicted or preempted".to_owned()),
        FailureKind::HostMemory => (
            Code::OutOfMemory,
            "was killed for taking too much of the host's memory".to_owned(),
        ),
        FailureKind::GpuMemory => (Code::OutOfMemory, "has run out of GPU memory".to_owned()),
        FailureKind::GpuError => (Code::GpuError, "has had an error on its GPU".to_owned()),
        FailureKind::Killed => (Code::RankKilled, "was killed, or has crashed".to_owned()),
        FailureKind::Registration => (
            Code::MemoryNotRegistered,
            "cannot register memory with its NIC".to_owned(),
        ),
        FailureKind::Dma => (
            Code::DmaFailed,
            "has a NIC that cannot access a transfer's memory by DMA".to_owned(),
        ),
        FailureKind::Connection => (
            Code::PeerUnreachable,
            format!("cannot connect to {named_peer}"),
        ),
        FailureKind::Transfer => (
            Code::PeerUnreachable,
            format!("gets no answer from {named_peer}"),
        ),
        FailureKind::Exit => (
            Code::RankFailed,
            "was the first to end with an error".to_owned(),
        ),
    };
    let mut who = failure.who.clone();
    if let Some([only]) = wait
        .as_ref()
        .filter(|it| !it.is_guess && who.rank.is_none())
        .map(|it| &it.culprits[..])
        && (who.pod.is_none() || who.pod == only.pod)
    {
        who = only.clone();
    }
    let mut quotes = vec![failure.quote.clone()];
    quotes.extend(wait.iter().flat_map(|wait| wait.quotes.clone()));
    let consequence = if wait.is_some() {
        ", and others wait for it"
    } else {
        ""
    };
    Symptom {
        is_guess: failure.kind == FailureKind::Exit,
        is_failure: failure.is_fatal && wait.as_ref().is_none_or(|it| !it.is_final),
        is_final: failure.is_fatal || wait.as_ref().is_some_and(|it| it.is_final),
        since: failure.time.or(wait.as_ref().and_then(|it| it.since)),
        seconds: wait.map_or(0, |it| it.seconds),
        quotes,
        ..Symptom::new(cause, [who], evidence + consequence)
    }
}

/// Hosts that would not understand each other. Those with more ranks may have more devices.
pub fn disagreement(setups: &[(Culprit, Setup)]) -> Option<Symptom> {
    let network = |setup: &Setup| Some((0, format!("the network {}", setup.network.as_ref()?)));
    let devices = |setup: &Setup| {
        Some((setup.ranks, counted(setup.devices? as usize, "RDMA device")))
            .filter(|_| setup.ranks > 0)
    };
    let traits: [&dyn Fn(&Setup) -> _; 2] = [&network, &devices];
    traits.into_iter().find_map(|trait_of| {
        let mut classes = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for (host, (class, own)) in setups
            .iter()
            .filter_map(|(host, setup)| Some((host, trait_of(setup)?)))
        {
            classes
                .entry(class)
                .or_default()
                .entry(own)
                .or_default()
                .push(host);
        }
        let mut kinds = Vec::from_iter(classes.into_values().find(|kinds| kinds.len() > 1)?);
        kinds.sort_by_key(|(_, hosts)| hosts.len());
        let ((odd, hosts), (usual, others)) = (kinds.first()?, kinds.last()?);
        let evidence = format!(
            "uses {odd}, while {} uses {usual}",
            name_of(others.first()?)
        );
        let culprits = hosts.iter().map(|&host| host.clone());
        Some(Symptom {
            are_all_at_fault: true,
            ..Symptom::new(Code::NetworksDiffer, culprits, evidence)
        })
    })
}

fn name_of(host: &Culprit) -> &str {
    host.pod
        .as_deref()
        .or(host.node.as_deref())
        .unwrap_or_default()
}
