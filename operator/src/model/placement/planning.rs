//! Finds room for a gang's pods, or says what is in the way.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use topo_topology::placement::{Cluster, Job, Member, PodSet, Reservation, pairs_for};

use super::gang::{Applicant, Roster};
use super::request::{NoRequest, Request};
use super::reservations::{ADVANCE_LIFETIME, LIFETIME};
use super::sites::Site;
use super::{Gang, Model};
use crate::model::Subject;
use crate::model::write::NextStep;
use crate::records::{HOSTNAME, Match, Spread};
use crate::settings::PlacementMode;

/// How often a gang that is still forming is looked at.
const POLL: Duration = Duration::from_millis(50);

/// Each kind of pod in a gang is tried on every node. It counts as its selectors and tolerations, and as this many more.
const RULES_PER_KIND: usize = 16;
const MAX_RULES: usize = 4096;

/// One try at a plan.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub gang: &'a Gang,
    pub applicants: &'a [Applicant],
    pub has_peers: bool,
    /// Stands in for some of the sites.
    pub other_sites: &'a BTreeMap<Arc<str>, Site>,
    /// Nodes to pass over.
    pub refused: &'a [String],
    /// A plan for only the first pods will do.
    pub takes_part: bool,
    /// There is no time to wait for nodes whose pairs are not known just now.
    pub is_last_try: bool,
}

type Plan = Vec<(Arc<str>, Reservation)>;

impl Model {
    pub(in crate::model) fn plan_gang(&mut self, gang: &Gang, now: Instant) -> NextStep {
        self.placer.waiting.remove(gang);
        let applying = Vec::from_iter(self.members(gang).filter(|(_, it)| self.is_applying(it)));
        let first = applying.iter().map(|(_, it)| it.progress.since).min();
        let Some(since) = first.filter(|_| self.placer.leads()) else {
            return NextStep::Nothing;
        };
        let scheduling = || applying.iter().map(|(_, it)| &it.pod.scheduling);
        let priority = scheduling().map(|it| it.priority).max().unwrap_or(0);
        let is_required =
            scheduling().any(|it| self.settings.mode_of(it.mode) == PlacementMode::Require);
        let is_unready = scheduling().any(|it| {
            let request = it
                .needs
                .as_ref()
                .map(|needs| self.request_of(&gang.key().namespace, needs));
            matches!(request, Some(Err(NoRequest::TemplateUnknown)))
        });
        let deadline = since + self.settings.placement_timeout.0;

        self.refresh_sites(now);
        self.hand_out_advance_reservations(gang, now);
        let mut roster = self.roster(gang, now);
        if roster.lacking == 0 {
            self.drop_advance_reservations(gang, now);
        }
        if (roster.is_forming || is_unready) && now < deadline {
            return NextStep::LookAgain(deadline.min(now + POLL));
        }
        self.refresh_sites(now);
        let needs = HashSet::<_>::from_iter(roster.applicants.iter().map(|it| it.needs.clone()));
        let is_strict = is_required
            && roster.has_peers
            && needs.iter().any(|needs| {
                self.request_of(&gang.key().namespace, needs)
                    .is_ok_and(|it| self.may_get_other_rails(&it))
            });
        for applicant in std::mem::take(&mut roster.applicants) {
            match self.objection(gang, &applicant, roster.has_peers, is_strict) {
                Some(objection) => self.note_obstacle(&[applicant], objection, true, now),
                None => roster.applicants.push(applicant),
            }
        }
        if roster.applicants.iter().all(|it| it.pod.is_none()) {
            return NextStep::Nothing;
        }

        // A single pod has nothing to gain by waiting.
        let is_last_try = now >= deadline || !roster.has_peers;
        let searched = needs.iter().filter(|it| !it.constraints.name_a_node());
        let rules: usize = searched
            .map(|it| RULES_PER_KIND + it.constraints.rules())
            .sum();
        let (plan, obstacle) = match is_strict.then(|| self.undecided_member(gang)).flatten() {
            Some(pod) => (
                Plan::new(),
                Some(format!("The rails of {} are not known yet.", pod.name)),
            ),
            None if rules > MAX_RULES => (
                Plan::new(),
                Some("The job's pods have too many different scheduling constraints.".to_owned()),
            ),
            None => self.best_plan(gang, &roster, is_strict, is_last_try, now),
        };
        for (node, reservation) in plan {
            self.reserve(&node, reservation, now);
        }
        let Some(obstacle) = obstacle else {
            return NextStep::Nothing;
        };
        let gives_up = is_last_try && !is_strict;
        self.note_obstacle(&roster.applicants, &obstacle, gives_up, now);
        if !gives_up {
            self.placer
                .waiting
                .insert(gang.clone(), (Reverse(priority), since));
        }
        if is_last_try {
            NextStep::Nothing
        } else {
            NextStep::LookAgain(deadline)
        }
    }

    /// Why a pod is better left to the scheduler.
    fn objection(
        &self,
        gang: &Gang,
        applicant: &Applicant,
        has_peers: bool,
        is_strict: bool,
    ) -> Option<&'static str> {
        let constraints = &applicant.needs.constraints;
        let has_own_rules = match has_peers {
            true => constraints.spread() == Spread::Wider && !is_strict,
            false => constraints.spread() != Spread::None || constraints.has_pod_affinity(),
        };
        match self.request_of(&gang.key().namespace, &applicant.needs) {
            Err(_) => Some("The pod does not request pairs in a way that Topo can plan."),
            Ok(_) => has_own_rules.then_some(
                "The pod's own topology spread constraints and affinities take precedence.",
            ),
        }
    }

    /// The obstacle is there unless every pod has its place.
    fn best_plan(
        &self,
        gang: &Gang,
        roster: &Roster,
        is_strict: bool,
        is_last_try: bool,
        now: Instant,
    ) -> (Plan, Option<String>) {
        let whole = Attempt {
            gang,
            applicants: &roster.applicants,
            has_peers: roster.has_peers,
            other_sites: &BTreeMap::new(),
            refused: &self.refused_nodes(gang, now),
            takes_part: false,
            is_last_try,
        };
        let obstacle = match self.attempt(whole, now) {
            Ok(plan) => return (plan, None),
            Err(obstacle) => obstacle,
        };
        let awaits_pods = is_strict
            && roster.is_size_exact
            && roster.applicants.iter().any(|it| it.pod.is_none());
        if !is_last_try || awaits_pods {
            return (Vec::new(), Some(obstacle));
        }
        // Pods that exist come before pods that other workloads have only announced.
        let existing = Vec::from_iter(
            roster
                .applicants
                .iter()
                .filter(|it| it.pod.is_some())
                .cloned(),
        );
        let other_sites = self.sites_without_advance_reservations(gang, now);
        let existing = Attempt {
            applicants: &existing,
            ..whole
        };
        let attempts = [
            (existing.applicants.len() < whole.applicants.len()).then_some(existing),
            (!other_sites.is_empty()).then_some(Attempt {
                other_sites: &other_sites,
                ..existing
            }),
            (!is_strict).then_some(Attempt {
                takes_part: true,
                ..existing
            }),
        ];
        let plan = attempts
            .into_iter()
            .flatten()
            .find_map(|it| self.attempt(it, now).ok())
            .unwrap_or_default();
        let is_whole = plan.len() == existing.applicants.len();
        (plan, (!is_whole).then_some(obstacle))
    }

    pub(super) fn attempt(&self, attempt: Attempt, now: Instant) -> Result<Plan, String> {
        let sites = self.placer.sites.iter();
        let (names, sites): (Vec<_>, Vec<_>) = sites
            .map(|(name, own)| (name, attempt.other_sites.get(name).unwrap_or(own)))
            .unzip();
        let nodes = Vec::from_iter(sites.iter().map(|site| &site.node));
        let cluster = Cluster::new(&nodes, self.cross_rail());
        let members = self.placed_members(attempt, &names);
        let job = |how| self.job_for(attempt, &sites, members.clone(), how);
        let ((preferred, preferred_pods), (required, pods)) =
            (job(Match::Preferred), job(Match::Required));
        let as_preferred = (preferred.sets != required.sets)
            .then(|| cluster.place(&preferred).ok())
            .flatten();
        let (job, pods, placement) = match as_preferred {
            Some(placement) => (preferred, preferred_pods, placement),
            None if attempt.takes_part => {
                let placement = cluster.place_most(&required);
                (required, pods, placement)
            }
            None => {
                let placement = cluster.place(&required)?;
                (required, pods, placement)
            }
        };

        let (mut plan, mut left) = (Plan::new(), HashMap::new());
        for ((set, pods), assignments) in job.sets.iter().zip(pods).zip(placement) {
            for (applicant, assignment) in pods.into_iter().zip(assignments) {
                let name = names[assignment.node];
                let node = left
                    .entry(assignment.node)
                    .or_insert_with(|| nodes[assignment.node].clone());
                // A pod without peers gets the pairs that its node would choose.
                let rails = if attempt.has_peers {
                    &assignment.rails[..]
                } else {
                    &[]
                };
                let topology = &self.nodes.report(name).ok_or("A node has gone.")?.topology;
                let pairs = pairs_for(topology, node, rails, set.pairs)
                    .ok_or("A node's pairs have changed.")?;
                for (slot, pair) in node.slots.iter_mut().zip(&topology.pairs) {
                    slot.is_free &= !pairs.contains(&pair);
                }
                let ids = pairs.iter().map(|pair| pair.id.clone()).collect();
                plan.push((
                    name.clone(),
                    self.reservation(attempt.gang, applicant, attempt.has_peers, ids, now),
                ));
            }
        }
        Ok(plan)
    }

    /// With each of the job's sets, its pods.
    fn job_for<'a>(
        &self,
        attempt: Attempt<'a>,
        sites: &[&Site],
        members: Vec<Member>,
        how: Match,
    ) -> (Job, Vec<Vec<&'a Applicant>>) {
        let by_hostname = LazyCell::new(|| {
            let mut positions = HashMap::<_, Vec<_>>::new();
            for (at, site) in sites.iter().enumerate() {
                positions
                    .entry(site.record.label(HOSTNAME))
                    .or_default()
                    .push(at);
            }
            positions
        });
        let set_for = |request: &Request| {
            let candidates = match request.needs.constraints.node_selector.get(HOSTNAME) {
                Some(name) => by_hostname
                    .get(&Some(name.as_str()))
                    .cloned()
                    .unwrap_or_default(),
                None => (0..sites.len()).collect(),
            };
            let allowed = candidates
                .into_iter()
                .filter(|&at| request.may_use(sites[at], how));
            let fit = |at: usize| {
                let site = sites[at];
                let is_barred = site.is_unsettled && attempt.has_peers
                    || attempt.refused.contains(&site.node.name);
                (
                    at,
                    if is_barred {
                        0
                    } else {
                        site.spare
                            .times(&request.needs.requests, request.resource())
                    },
                )
            };
            PodSet {
                pods: 0,
                pairs: request.pairs,
                nodes: allowed.map(fit).collect(),
            }
        };
        let mut job = Job {
            sets: Vec::new(),
            members,
            may_share_nodes: true,
        };
        let (mut pods, mut by_needs, mut by_nodes) =
            (Vec::<Vec<_>>::new(), HashMap::new(), HashMap::new());
        for applicant in attempt.applicants {
            let Ok(request) = self.request_of(&attempt.gang.key().namespace, &applicant.needs)
            else {
                continue;
            };
            // Pods that differ, as a master and its workers may, are planned as one set if the same nodes suit them.
            let at = *by_needs.entry(&applicant.needs).or_insert_with(|| {
                let new = set_for(&request);
                job.may_share_nodes &= request.needs.constraints.spread() == Spread::None;
                let suiting = Vec::from_iter(new.nodes.iter().map(|&(at, fit)| (at, fit > 0)));
                let at = *by_nodes
                    .entry((new.pairs, suiting))
                    .or_insert(job.sets.len());
                match job.sets.get_mut(at) {
                    Some(set) => set
                        .nodes
                        .iter_mut()
                        .zip(new.nodes)
                        .for_each(|(own, other)| *own = other.min(*own)),
                    None => {
                        job.sets.push(new);
                        pods.push(Vec::new());
                    }
                }
                at
            });
            job.sets[at].pods += 1;
            pods[at].push(applicant);
        }
        let may_find_more_nodes = |set: &PodSet| {
            let roomy = set
                .nodes
                .iter()
                .map(|&(at, _)| sites[at])
                .filter(|it| it.node.room >= set.pairs || it.is_unsettled);
            roomy.clone().any(|site| site.is_unsettled) && roomy.count() >= set.pods
        };
        job.may_share_nodes &= attempt.is_last_try || !job.sets.iter().any(may_find_more_nodes);
        (job, pods)
    }

    fn placed_members(&self, attempt: Attempt, names: &[&Arc<str>]) -> Vec<Member> {
        let applying = HashSet::<_>::from_iter(
            attempt
                .applicants
                .iter()
                .filter_map(|it| Some(&it.pod.as_ref()?.0)),
        );
        let others = self
            .members(attempt.gang)
            .filter(|(key, _)| !applying.contains(key));
        let existing = others.filter_map(|(key, tracked)| self.rails_of(key, tracked));
        let to_come = self.placer.reservations.for_pods_to_come(attempt.gang);
        let to_come = to_come.map(|(node, it)| (&**node, self.rails_on(node, &it.pairs)));
        let member = |(node, rails): (&str, _)| {
            let node = names.binary_search_by(|name| name[..].cmp(node)).ok()?;
            Some(Member { node, rails })
        };
        existing.chain(to_come).filter_map(member).collect()
    }

    pub(super) fn reservation(
        &self,
        gang: &Gang,
        applicant: &Applicant,
        has_peers: bool,
        pairs: Vec<String>,
        now: Instant,
    ) -> Reservation {
        let (pod, pod_uid) = applicant
            .pod
            .clone()
            .map(|(key, uid)| (key.name.to_string(), uid))
            .unzip();
        let (job, group) = match gang {
            Gang::Job(job, group) if has_peers => (Some(job.name.to_string()), *group),
            _ => (None, None),
        };
        Reservation {
            namespace: gang.key().namespace.to_string(),
            expires: self.placer.seconds(now)
                + if pod.is_some() {
                    LIFETIME
                } else {
                    ADVANCE_LIFETIME
                },
            pod,
            pod_uid,
            job,
            group,
            position: applicant.position,
            pairs,
        }
    }

    /// Whether any node could give such a pod the wrong rails. One that takes whole nodes cannot get them.
    pub(super) fn may_get_other_rails(&self, request: &Request) -> bool {
        self.placer.sites.values().any(|site| {
            site.node.slots.len() > request.pairs
                && site.node.kind.has_rails(self.cross_rail())
                && request.may_use(site, Match::Eventually)
        })
    }

    /// Tells those of the pods that have no reservation.
    fn note_obstacle(
        &mut self,
        applicants: &[Applicant],
        obstacle: &str,
        gives_up: bool,
        now: Instant,
    ) {
        let obstacle = Some(Arc::from(obstacle));
        for (key, uid) in applicants.iter().filter_map(|it| it.pod.as_ref()) {
            let Some(tracked) = self
                .pods
                .get_mut(key)
                .filter(|_| self.placer.reservations.of_pod(uid).is_none())
            else {
                continue;
            };
            tracked.progress.is_given_up = gives_up;
            if std::mem::replace(&mut tracked.progress.obstacle, obstacle.clone()) != obstacle {
                self.queue_job_of(key, now);
            }
            if gives_up {
                self.queue.add(Subject::Gate(key.clone()), now);
            }
        }
    }
}
