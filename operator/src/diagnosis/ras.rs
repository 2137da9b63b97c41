//! Asks one team's RAS, and ties the processes that it names to pods and GPUs.

use std::collections::BTreeMap;
use std::net::IpAddr;

use topo_collectives::evidence::ras::{Activity, Poller};
use topo_collectives::evidence::{Absence, Absentee, Evidence, Wait};
use topo_collectives::verdict::GpuUse;
use topo_crds::MemberPhase;
use topo_topology::{GpuVendor, PciAddress};
use topo_uplink::Reply;

use super::team::Team;
use crate::model::JobPod;

/// All of a team's pods are asked about each.
const MAX_ADDRESSES: usize = 4;

#[derive(Default)]
pub struct Ras {
    pub poller: Poller,
    /// The pods that have each address which is no pod's own, such as that of a second interface.
    addresses: BTreeMap<IpAddr, Vec<String>>,
}

impl Ras {
    pub fn take(&mut self, pod: &str, reply: Reply, now: i64) {
        match reply.question.address {
            Some(address) => self
                .addresses
                .get_mut(&address)
                .into_iter()
                .filter(|pods| pods.iter().all(|it| it != pod))
                .for_each(|pods| pods.push(pod.to_owned())),
            None => self.poller.take(pod, reply.answer, now),
        }
    }

    /// The pods to ask now, each about an address or else for its RAS.
    pub fn questions<'t, 'a>(
        &mut self,
        team: &'t Team<'_, '_, 'a>,
        now: i64,
    ) -> Vec<(&'t JobPod<'a>, Option<IpAddr>)> {
        let reachable = Vec::from_iter(
            team.pods
                .iter()
                .filter(|it| it.pod.running_since.is_some() && team.is_sampled(it)),
        );
        let names = Vec::from_iter(reachable.iter().map(|it| it.name));
        let asked = self.poller.ask(&names, team.activity, now);
        let mut questions = Vec::from_iter(
            reachable
                .iter()
                .filter(|it| Some(it.name) == asked)
                .map(|&it| (it, None)),
        );
        let absentees = Vec::from_iter(self.poller.waits(false).flat_map(|wait| wait.absentees));
        for address in absentees
            .iter()
            .filter(|it| !it.is_waiting)
            .filter_map(address_of)
        {
            if self.addresses.len() < MAX_ADDRESSES
                && !self.addresses.contains_key(&address)
                && self.pods_at(team, address).is_empty()
            {
                self.addresses.insert(address, Vec::new());
                questions.extend(reachable.iter().map(|&it| (it, Some(address))));
            }
        }
        questions
    }

    /// `evidence` is that of the other sources.
    pub fn waits(&self, team: &Team, evidence: &Evidence, serves: bool) -> Vec<Wait> {
        let is_explained = !evidence.silent.is_empty() || !evidence.failures.is_empty();
        let mut waits = Vec::from_iter(self.poller.waits(!evidence.silent.is_empty()));
        for wait in &mut waits {
            wait.absentees.retain_mut(|it| {
                self.locate(team, it)
                    .is_none_or(|pod| pod.pod.phase != MemberPhase::Succeeded)
            });
        }
        let is_at_rest = team
            .gpus
            .iter()
            .all(|gpu| gpu.percent.is_some() && !gpu.spins());
        // Before 2.26.2, CUDA graphs leave the counts unequal for good.
        let is_idle_server =
            serves && team.activity == Activity::Idle && self.poller.has_only_text();
        let works = |it: &Absentee| {
            let own = team
                .gpus
                .iter()
                .filter(|gpu| Some(gpu.pod) == it.who.pod.as_deref());
            own.filter(|gpu| it.who.gpu.is_none_or(|own| own == gpu.gpu))
                .any(GpuUse::talks)
        };
        waits.retain(|wait| {
            let only_lacks_ranks = wait
                .absentees
                .iter()
                .all(|it| it.absence == Absence::Stopped);
            let is_over = wait.may_be_over || wait.waiters < 2 && only_lacks_ranks && is_at_rest;
            !wait.absentees.iter().all(works)
                && (is_explained || !is_over)
                && (only_lacks_ranks || !is_idle_server)
        });
        // RAS does not count sends and receives. A rank that waits in one keeps its GPU busy, and one that is away does not.
        let gpu = |it: &Absentee| {
            team.gpus
                .iter()
                .find(|gpu| Some(gpu.pod) == it.who.pod.as_deref() && Some(gpu.gpu) == it.who.gpu)
        };
        if waits
            .iter()
            .flat_map(|wait| &wait.absentees)
            .filter_map(gpu)
            .any(|gpu| gpu.is_idle())
        {
            for it in waits.iter_mut().flat_map(|wait| &mut wait.absentees) {
                it.is_waiting |=
                    it.absence == Absence::NotEntered && gpu(it).is_some_and(|gpu| gpu.spins());
            }
        }
        waits
    }

    /// A pod that has ended may have left its address to another.
    fn pods_at<'t, 'a>(&self, team: &'t Team<'_, '_, 'a>, address: IpAddr) -> Vec<&'t JobPod<'a>> {
        let found = self.addresses.get(&address);
        let has_it = |it: &&JobPod| {
            it.pod.address == Some(address)
                || found.is_some_and(|pods| pods.iter().any(|name| name == it.name))
        };
        let mut pods = Vec::from_iter(team.pods.iter().filter(has_it));
        let has_live = pods.iter().any(|it| it.pod.ended.is_none());
        pods.retain(|it| it.pod.ended.is_none() || !has_live);
        pods
    }

    /// On the host's network several pods have one address, and only their logs tell them apart.
    fn locate<'t, 'a>(
        &self,
        team: &'t Team<'_, '_, 'a>,
        absentee: &mut Absentee,
    ) -> Option<&'t JobPod<'a>> {
        let pods = address_of(absentee)
            .map(|address| self.pods_at(team, address))
            .unwrap_or_default();
        let who = &mut absentee.who;
        who.node = pods
            .first()
            .and_then(|it| it.pod.node.as_deref().map(str::to_owned))
            .or(who.node.take());
        let logged = |pod: &'t JobPod<'a>| {
            let ranks = team.notes_of(pod).flat_map(|notes| notes.ranks());
            let mut own = ranks.filter(|it| {
                it.pid == who.pid && who.rank.is_none_or(|rank| it.rank == Some(rank))
            });
            Some((pod, own.next().filter(|_| own.next().is_none())?))
        };
        let (pod, logged) = match pods[..] {
            [only] => (only, logged(only).map(|(_, it)| it)),
            [] => team
                .pods
                .iter()
                .filter(|_| who.rank.is_some())
                .find_map(logged)
                .map(|(pod, it)| (pod, Some(it)))?,
            _ => pods
                .iter()
                .copied()
                .find_map(logged)
                .map(|(pod, it)| (pod, Some(it)))?,
        };
        who.rank = who.rank.or(logged.and_then(|it| it.rank));
        who.gpu = logged
            .and_then(|it| it.gpu)
            .or_else(|| gpu_by_number(team, pod, absentee.device?));
        (who.pod, who.node) = (
            Some(pod.name.to_owned()),
            pod.pod.node.as_deref().map(str::to_owned),
        );
        Some(pod)
    }
}

fn address_of(absentee: &Absentee) -> Option<IpAddr> {
    absentee.who.node.as_ref()?.parse().ok()
}

/// NVML numbers the GPUs that a container can open by their addresses. What AMD's library counts depends on its release.
fn gpu_by_number(team: &Team, pod: &JobPod, number: u32) -> Option<PciAddress> {
    let (node, holder) = team
        .members
        .iter()
        .find(|(_, holder)| holder.name == pod.name)?;
    let (own, all) = (
        Vec::from_iter(node.gpus_of(holder)),
        Vec::from_iter(node.gpus()),
    );
    let sees_all = own.len() == all.len() || pod.pod.spec.containers.iter().any(|it| it.privileged);
    let mut seen = match own[..] {
        [only] => return Some(only.address),
        _ if sees_all => all,
        [first, ..] if first.vendor == GpuVendor::Nvidia && holder.allocations.len() == 1 => own,
        _ => return None,
    };
    seen.sort_by_key(|gpu| gpu.address);
    Some(seen.get(number as usize)?.address)
}
