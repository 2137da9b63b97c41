//! The pods that are planned together, those that do not exist yet included.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use internment::ArcIntern;
use topo_crds::MemberPhase;
use topo_topology::placement::Reservation;

use super::Model;
use crate::model::pods::Tracked;
use crate::records::{Gate, Key, Needs, Pod};
use crate::workload::{Coupling, Membership, Size};

/// A job that does not say its size counts as complete when no pod has joined it for this long.
const QUIET: Duration = Duration::from_millis(500);
/// No plan is made in advance for more pods, whatever a workload declares.
const MAX_PODS_TO_COME: usize = 1 << 14;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Gang {
    /// A pod that works alone.
    Pod(Key),
    /// A job, or one group of a LeaderWorkerSet.
    Job(Key, Option<u32>),
}

/// A pod that needs a place.
#[derive(Clone)]
pub struct Applicant {
    /// With its UID. None until its workload has created it.
    pub pod: Option<(Key, String)>,
    pub needs: ArcIntern<Needs>,
    /// Its index among its controller's pods.
    pub position: u32,
}

pub struct Roster {
    /// In the order of their ranks.
    pub applicants: Vec<Applicant>,
    /// How many pods the gang lacks, whether or not pairs are reserved for them.
    pub lacking: usize,
    /// The declared size counts only pods that are like these.
    pub is_size_exact: bool,
    pub has_peers: bool,
    /// More is about to be known of the gang.
    pub is_forming: bool,
}

impl Gang {
    pub fn new(pod: &Key, membership: Option<&Membership>) -> Self {
        match membership.filter(|it| it.coupling != Coupling::Independent) {
            Some(it) => Self::Job(pod.sibling(&it.job), it.position.group),
            None => Self::Pod(pod.clone()),
        }
    }

    pub fn of(reservation: &Reservation) -> Option<Self> {
        let job = Key::new(&reservation.namespace, reservation.job.as_ref()?);
        Some(Self::Job(job, reservation.group))
    }

    pub fn key(&self) -> &Key {
        let (Self::Pod(key) | Self::Job(key, _)) = self;
        key
    }
}

type Member<'a> = (&'a Key, &'a Tracked);

impl Model {
    /// Its pods that have not ended.
    pub(super) fn members<'a>(&'a self, gang: &'a Gang) -> impl Iterator<Item = Member<'a>> {
        let (alone, group) = match gang {
            Gang::Pod(pod) => (Some(pod), None),
            Gang::Job(job, group) => (None, Some((job, *group))),
        };
        let in_job = group
            .into_iter()
            .flat_map(|(job, _)| self.pods_by_job.get(job));
        let pods = alone
            .into_iter()
            .chain(in_job)
            .filter_map(|key| self.pods.get_key_value(key));
        pods.filter(move |(_, tracked)| {
            let own = tracked
                .membership
                .as_ref()
                .filter(|it| it.coupling != Coupling::Independent);
            tracked.pod.ended.is_none()
                && own.map(|it| it.position.group) == group.map(|(_, group)| group)
        })
    }

    /// Whether Topo's gate is the pod's last, and nothing has been decided for it.
    pub(super) fn is_applying(&self, Tracked { pod, progress, .. }: &Tracked) -> bool {
        pod.scheduling.gate == Gate::Last
            && !progress.is_released
            && !progress.is_given_up
            && self.placer.reservations.of_pod(&pod.uid).is_none()
    }

    pub(super) fn roster(&self, gang: &Gang, now: Instant) -> Roster {
        let mut members = Vec::from_iter(self.members(gang));
        members.sort_by_key(|&(key, tracked)| {
            (tracked.membership.as_ref().map(|it| &it.position), key)
        });
        let size = self.declared_size(gang, &members);
        let mut reserved = self.placer.reservations.for_pods_to_come(gang).count();
        let (mut applicants, mut is_pinned) = (Vec::new(), false);
        for (part, lacking) in &size.parts {
            let applying = part.iter().filter(|(_, tracked)| self.is_applying(tracked));
            let mut own = Vec::from_iter(applying.filter_map(|&(key, tracked)| {
                Some(Applicant {
                    pod: Some((key.clone(), tracked.pod.uid.clone())),
                    needs: tracked.pod.scheduling.needs.clone()?,
                    position: index(tracked).unwrap_or(0),
                })
            }));
            let covered = reserved.min(*lacking);
            reserved -= covered;
            match own.last().map(|last| last.needs.clone()) {
                Some(needs) if needs.constraints.name_a_node() => is_pinned |= *lacking > 0,
                Some(needs) => {
                    let used = BTreeSet::from_iter(part.iter().filter_map(|(_, it)| index(it)));
                    let unused = (0..)
                        .filter(|it| !used.contains(it))
                        .take(*lacking)
                        .skip(covered);
                    own.extend(
                        unused
                            .take(MAX_PODS_TO_COME.saturating_sub(applicants.len()))
                            .map(|position| Applicant {
                                pod: None,
                                needs: needs.clone(),
                                position,
                            }),
                    );
                    if size.is_exact {
                        own.sort_by_key(|it| it.position);
                    }
                }
                None => {}
            }
            applicants.append(&mut own);
        }
        let lacking = size.parts.iter().map(|(_, lacking)| lacking).sum::<usize>();
        let is_job = matches!(gang, Gang::Job(..));
        let is_new = members.iter().all(|(_, tracked)| self.is_applying(tracked));
        let is_arriving = members
            .iter()
            .any(|(_, it)| now < it.progress.since + QUIET);
        let may_grow = !size.is_whole && is_new && (is_arriving || members.len() + lacking == 1);
        let is_unclear = |&(key, tracked): &Member| {
            let pod = &tracked.pod;
            pod.scheduling.gate == Gate::WithOthers
                || pod.node.is_some() && self.rails_of(key, tracked).is_none()
        };
        Roster {
            applicants,
            lacking,
            is_size_exact: size.is_exact,
            has_peers: members.len() + lacking > 1,
            is_forming: is_job
                && (size.is_unseen || is_pinned || may_grow || members.iter().any(is_unclear)),
        }
    }

    fn declared_size<'a>(&self, gang: &Gang, members: &[Member<'a>]) -> DeclaredSize<'a> {
        let mut size = DeclaredSize {
            parts: Vec::new(),
            is_whole: false,
            is_exact: true,
            is_unseen: false,
        };
        let (Gang::Job(job, group), Some((_, first))) = (gang, members.first()) else {
            size.parts.push((members.to_vec(), 0));
            return size;
        };
        let is_label = first.membership.as_ref().is_some_and(|it| it.is_chosen());
        if let Some(declared) = first.pod.scheduling.declared_size.filter(|_| !is_label) {
            // A LeaderWorkerSet's leader comes first, and is no member unless it asks for devices.
            let outsiders = usize::from(group.is_some() && index(first) != Some(0));
            let lacking = (declared as usize).saturating_sub(members.len() + outsiders);
            (size.is_whole, size.is_exact) = (true, group.is_some());
            size.parts.push((members.to_vec(), lacking));
            return size;
        }
        let mut places = BTreeMap::new();
        for &(key, tracked) in members {
            let at = *places
                .entry(tracked.pod.lineage.controller())
                .or_insert_with(|| {
                    size.parts.push((Vec::new(), 0));
                    size.parts.len() - 1
                });
            size.parts[at].0.push((key, tracked));
        }
        for (part, lacking) in &mut size.parts {
            // The StatefulSet of a LeaderWorkerSet's leaders counts its groups.
            let lineage = Some(&part[0].1.pod.lineage).filter(|it| !it.is_group_leader());
            let find = |kind, name: &str| self.owners.get(&(kind, job.sibling(name)));
            match lineage.map_or(Size::Undeclared, |it| it.size(find)) {
                Size::Pods(pods) => *lacking = (pods as usize).saturating_sub(part.len()),
                Size::Unseen => size.is_unseen = true,
                Size::Undeclared => {}
            }
        }
        size.is_whole = first
            .membership
            .as_ref()
            .is_some_and(|it| it.is_whole_job());
        size
    }

    /// One that has left the gate, and may yet get any rails.
    pub(super) fn undecided_member<'a>(&'a self, gang: &'a Gang) -> Option<&'a Key> {
        let is_undecided = |&(key, Tracked { pod, progress, .. }): &Member| {
            let is_bound_to_plan = pod
                .scheduling
                .plan
                .as_ref()
                .is_some_and(|plan| plan.required);
            (pod.scheduling.gate == Gate::None && !is_bound_to_plan || progress.is_given_up)
                && pod.phase == MemberPhase::Pending
                && self.held_rails(key, pod).is_none()
        };
        self.members(gang).find(is_undecided).map(|(key, _)| key)
    }

    /// The node and the rails that a pod has, or else has been promised.
    pub(super) fn rails_of<'a>(
        &'a self,
        key: &Key,
        tracked: &'a Tracked,
    ) -> Option<(&'a str, Vec<u32>)> {
        let pod = &tracked.pod;
        let held = || Some((pod.node.as_deref()?, self.held_rails(key, pod)?));
        let reserved = || {
            let (node, reservation) = self.placer.reservations.of_pod(&pod.uid)?;
            let is_followed = pod.node.as_ref().is_none_or(|own| own == node);
            is_followed.then(|| (&**node, self.rails_on(node, &reservation.pairs)))
        };
        let required = || {
            let plan = pod.scheduling.plan.as_ref().filter(|plan| plan.required)?;
            Some((
                pod.node.as_deref().or(plan.node.as_deref())?,
                plan.rails.clone(),
            ))
        };
        // A pod that holds other rails than it requires will never run on them.
        required().or_else(held).or_else(reserved)
    }

    /// None until its node has reported any.
    pub(super) fn held_rails(&self, key: &Key, pod: &Pod) -> Option<Vec<u32>> {
        let (node, held) = (pod.node.as_ref()?, self.allocations(key, pod));
        (!held.is_empty()).then(|| self.rails_on(node, held.iter().flat_map(|it| &it.pairs)))
    }

    pub(super) fn rails_on<'a>(
        &self,
        node: &str,
        pairs: impl IntoIterator<Item = &'a String>,
    ) -> Vec<u32> {
        let rail = |id: &String| Some(self.nodes.report(node)?.topology.pair(id)?.rail);
        BTreeSet::from_iter(pairs.into_iter().filter_map(rail))
            .into_iter()
            .collect()
    }
}

struct DeclaredSize<'a> {
    /// The members that one controller makes, and how many more it will.
    parts: Vec<(Vec<Member<'a>>, usize)>,
    /// No other controller makes any.
    is_whole: bool,
    is_exact: bool,
    /// A controller's object has not been seen yet.
    is_unseen: bool,
}

fn index(tracked: &Tracked) -> Option<u32> {
    tracked.membership.as_ref()?.position.index()
}
