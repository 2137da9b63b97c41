//! Finds out which pod the kubelet is choosing pairs for, which its call does not say.
//!
//! The kubelet admits one pod at a time, and lists each from just before. So of the pods that have a
//! reservation, the one that is listed and still lacks its pairs is being admitted.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use topo_proto::pod_resources::PodResources;
use topo_topology::Allocation;
use topo_topology::placement::Reservation;

/// How long a failure stands, unless a pod is recognised meanwhile.
const FAILURE_TIME: Duration = Duration::from_secs(600);

/// What the plans say about one choice.
#[derive(Debug, Default, PartialEq)]
pub struct Planned {
    /// The pairs that are reserved for this pod.
    pub own: Vec<String>,
    /// Whether other pods count on it to have those.
    pub has_peers: bool,
    /// Those that are reserved for other pods.
    pub others: BTreeSet<String>,
}

/// One call of the kubelet.
pub struct Call<'a> {
    pub resource: &'a str,
    /// The pairs that it would take.
    pub offered: &'a [String],
    pub count: usize,
    pub now: Instant,
    /// The same time, in seconds since 1970.
    pub seconds: i64,
}

#[derive(Default)]
pub struct Admissions {
    /// Those that were candidates in an earlier call. A rejected pod can look like one for good.
    earlier: Vec<Reservation>,
    /// The last one that was recognised. It comes again for each of its containers.
    latest: Option<Reservation>,
    /// Those whose pods were not listed in the last call that recognised none.
    unlisted: Vec<Reservation>,
    failure: Option<(Instant, String)>,
    /// The same for the last reading of the reservations.
    unread: Option<(Instant, String)>,
}

impl Admissions {
    /// `pods` is the kubelet's list during the call, or why there is none.
    pub fn planned(
        &mut self,
        reservations: Vec<Reservation>,
        pods: Result<Vec<PodResources>, String>,
        call: &Call,
    ) -> Planned {
        let own = pods.and_then(|pods| self.recognise(&reservations, &pods, call));
        match &own {
            Ok(Some(_)) => self.failure = None,
            Ok(None) => {}
            Err(cause) => self.failure = Some((call.now, cause.clone())),
        }
        // Otherwise a pod that is not recognised would be kept off its own pairs.
        if self.failure(call.now).is_some() {
            return Planned::default();
        }
        let own = own.ok().flatten();
        let others = reservations.into_iter();
        let others = others.filter(|it| call.seconds < it.expires && Some(it) != own.as_ref());
        Planned {
            others: others.flat_map(|it| it.pairs).collect(),
            has_peers: own.as_ref().is_some_and(|it| it.job.is_some()),
            own: own.map(|it| it.pairs).unwrap_or_default(),
        }
    }

    fn recognise(
        &mut self,
        reservations: &[Reservation],
        pods: &[PodResources],
        call: &Call,
    ) -> Result<Option<Reservation>, String> {
        let (mut candidates, mut unlisted) = (Vec::new(), Vec::new());
        for reservation in reservations.iter().filter(|it| it.pod.is_some()) {
            match pods
                .iter()
                .find(|pod| is_for(reservation, &pod.namespace, &pod.name))
            {
                Some(pod) if may_be_asking(reservation, pod, call) => {
                    candidates.push(reservation.clone())
                }
                Some(_) => {}
                None => unlisted.push(reservation.clone()),
            }
        }
        let new = candidates.iter().filter(|it| !self.earlier.contains(it));
        let own = match Vec::from_iter(new)[..] {
            [] => Ok(self.latest.take().filter(|it| candidates.contains(it))),
            [only] => Ok(Some(only.clone())),
            _ => Err("the kubelet lists several pods that it has yet to admit".to_owned()),
        };
        self.latest = own.clone().ok().flatten();
        match &self.latest {
            Some(own) => self.unlisted.retain(|it| it != own),
            None => self.unlisted = unlisted,
        }
        self.earlier = candidates;
        own
    }

    /// Notices a pod that has got other pairs than its own without having been listed.
    pub fn review(&mut self, allocations: &[Allocation], now: Instant) {
        let has_missed = |reservation: &mut Reservation| {
            allocations.iter().any(|held| {
                is_for(reservation, &held.namespace, &held.pod)
                    && held.pod_uid == reservation.pod_uid
                    && held.pairs.iter().any(|id| !reservation.pairs.contains(id))
            })
        };
        if self.unlisted.extract_if(.., has_missed).count() > 0 {
            let cause = "the kubelet does not list the pod that it is admitting";
            self.failure = Some((now, cause.to_owned()));
        }
    }

    pub fn note_reading(&mut self, trouble: Option<String>, now: Instant) {
        self.unread = trouble.map(|cause| (now, cause));
    }

    pub fn failure(&self, now: Instant) -> Option<String> {
        let (time, cause) = self.unread.as_ref().or(self.failure.as_ref())?;
        (now < *time + FAILURE_TIME).then(|| cause.clone())
    }
}

fn is_for(reservation: &Reservation, namespace: &str, pod: &str) -> bool {
    reservation.namespace == namespace && reservation.pod.as_deref() == Some(pod)
}

/// A reserved pair may have failed since the plan was made, so a pod need not be offered all of its own.
fn may_be_asking(reservation: &Reservation, pod: &PodResources, call: &Call) -> bool {
    let devices = pod.containers.iter().flat_map(|it| &it.devices);
    let devices = devices.filter(|it| it.resource_name == call.resource);
    let held = BTreeSet::from_iter(devices.flat_map(|it| &it.device_ids));
    held.len() + call.count <= reservation.pairs.len()
        && call.offered.iter().any(|id| reservation.pairs.contains(id))
}

#[cfg(test)]
mod tests {
    use topo_proto::pod_resources::{ContainerDevices, ContainerResources};

    use super::*;

    const RESOURCE: &str = "topo.io/gpu-nic-pair";

    fn ids(digits: &str) -> Vec<String> {
        digits.chars().map(String::from).collect()
    }

    /// `a` has peers and the pairs 0 and 1, and `b` 2 and 3. 4 is for a pod to come, and the reservation of 5 has expired.
    fn reservations() -> Vec<Reservation> {
        let all = [
            (Some("a"), "01", 9),
            (Some("b"), "23", 9),
            (None, "4", 9),
            (Some("c"), "5", 1),
        ];
        Vec::from(all.map(|(pod, pairs, expires)| Reservation {
            pod: pod.map(String::from),
            job: (pod == Some("a")).then(|| "job-a".into()),
            pairs: ids(pairs),
            expires,
            ..Reservation::default()
        }))
    }

    fn ask(admissions: &mut Admissions, listed: &str, offered: &str) -> String {
        ask_for(1, admissions, listed, offered)
    }

    /// Each listed pod is `NAME` or `NAME=PAIRS`. Gives `OWN/OTHERS`, with a `+` for a pod that has peers.
    fn ask_for(count: usize, admissions: &mut Admissions, listed: &str, offered: &str) -> String {
        let pod = |word: &str| {
            let (name, held) = word.split_once('=').unwrap_or((word, ""));
            let devices = vec![ContainerDevices {
                resource_name: RESOURCE.into(),
                device_ids: ids(held),
            }];
            PodResources {
                name: name.into(),
                containers: vec![ContainerResources {
                    devices,
                    ..Default::default()
                }],
                ..Default::default()
            }
        };
        let call = Call {
            resource: RESOURCE,
            offered: &ids(offered),
            count,
            now: Instant::now(),
            seconds: 5,
        };
        let planned = admissions.planned(
            reservations(),
            Ok(listed.split(' ').map(pod).collect()),
            &call,
        );
        format!(
            "{}{}/{}",
            planned.own.concat(),
            if planned.has_peers { "+" } else { "" },
            String::from_iter(planned.others)
        )
    }

    #[test]
    fn each_container_gets_its_pods_pairs_and_other_pods_keep_off_them() {
        let admissions = &mut Admissions::default();
        assert_eq!(ask(admissions, "x", "0123456"), "/01234");
        assert_eq!(ask(admissions, "x=6 b", "012345"), "23/014");
        assert_eq!(ask(admissions, "x=6 b=2", "01345"), "23/014");
        assert_eq!(ask(admissions, "x=6 b=23 c", "0145"), "5/01234");
        assert_eq!(ask(admissions, "b=67 y", "0123"), "/01234");
    }

    #[test]
    fn a_pod_that_has_lost_one_of_its_pairs_keeps_the_other() {
        let admissions = &mut Admissions::default();
        assert_eq!(ask_for(2, admissions, "b", "01356"), "23/014");
        let admissions = &mut Admissions::default();
        assert_eq!(ask(admissions, "b=6", "0135"), "23/014");
        assert_eq!(ask_for(3, admissions, "b", "012356"), "/01234");
    }

    #[test]
    fn a_pod_that_was_rejected_loses_to_a_new_one() {
        let admissions = &mut Admissions::default();
        assert_eq!(ask(admissions, "a", "0123"), "01+/234");
        assert_eq!(ask(admissions, "a b", "0123"), "23/014");
    }

    #[test]
    fn a_kubelet_that_hides_the_pod_or_shows_several_gets_no_guidance_until_one_is_recognised() {
        let (admissions, now) = (&mut Admissions::default(), Instant::now());
        assert_eq!(ask(admissions, "a b", "0123"), "/");
        assert!(admissions.failure(now).unwrap().contains("several"));
        assert_eq!(admissions.failure(Instant::now() + FAILURE_TIME), None);

        let admissions = &mut Admissions::default();
        ask(admissions, "x", "01236");
        let held = Allocation {
            pod: "a".into(),
            pairs: ids("67"),
            ..Allocation::default()
        };
        admissions.review(&[held], now);
        assert!(admissions.failure(now).unwrap().contains("does not list"));
        assert_eq!(ask(admissions, "a=67", "0123"), "/");
        assert_eq!(ask(admissions, "a=67 b", "0123"), "23/014");
    }
}
