//! How a pod asks for pairs, and which nodes can answer that.

use topo_topology::{Gpu, GpuVendor};

use super::Model;
use super::sites::Site;
use crate::records::{ClaimTemplate, Key, Match, Needs, NodeRecord, NodeReport, OpenRequest};

pub struct Request<'a> {
    pub needs: &'a Needs,
    pub pairs: usize,
    pub source: Source<'a>,
}

pub enum Source<'a> {
    Resource(&'a str),
    /// With the claim's name in the pod.
    Claim(&'a str, &'a OpenRequest),
}

#[derive(PartialEq, Eq)]
pub enum NoRequest {
    /// The pod asks for no pairs, or in a way that a plan cannot serve.
    NotForTopo,
    /// One of its claims' templates has not been seen.
    TemplateUnknown,
}

impl Model {
    pub(super) fn request_of<'a>(
        &'a self,
        namespace: &str,
        needs: &'a Needs,
    ) -> Result<Request<'a>, NoRequest> {
        let request = |pairs, source| {
            let is_sound = pairs > 0 && !needs.constraints.is_too_large();
            is_sound
                .then_some(Request {
                    needs,
                    pairs,
                    source,
                })
                .ok_or(NoRequest::NotForTopo)
        };
        if let Some(name) = needs
            .requests
            .names()
            .find(|name| self.settings.is_pair_resource(name))
        {
            return request(needs.requests.count(name), Source::Resource(name));
        }
        let mut open = Vec::new();
        for (claim, template) in &needs.templates {
            match self.placer.templates.get(&Key::new(namespace, template)) {
                None => return Err(NoRequest::TemplateUnknown),
                Some(ClaimTemplate::Particular) => return Err(NoRequest::NotForTopo),
                Some(ClaimTemplate::Open(pairs)) => open.push((claim, pairs)),
                Some(ClaimTemplate::Foreign) => {}
            }
        }
        match open[..] {
            [(claim, pairs)] => request(pairs.count, Source::Claim(claim, pairs)),
            _ => Err(NoRequest::NotForTopo),
        }
    }
}

impl Request<'_> {
    pub fn resource(&self) -> Option<&str> {
        match self.source {
            Source::Resource(name) => Some(name),
            Source::Claim(..) => None,
        }
    }

    pub fn may_use(&self, site: &Site, how: Match) -> bool {
        self.is_offered(site.resource_name.as_deref(), site.vendor)
            && self
                .needs
                .constraints
                .allow(&site.node.name, &site.record, how)
    }

    /// Whether the node could take the pod once it has room and is well.
    pub fn may_come_to(&self, name: &str, report: &NodeReport, record: &NodeRecord) -> bool {
        let is_offered = |gpu: &Gpu| self.is_offered(report.resource_name.as_deref(), gpu.vendor);
        report.is_allocating
            && self
                .needs
                .constraints
                .allow(name, record, Match::Eventually)
            && report.topology.main_gpu().is_some_and(is_offered)
    }

    fn is_offered(&self, resource: Option<&str>, vendor: GpuVendor) -> bool {
        match self.source {
            Source::Resource(name) => resource == Some(name),
            Source::Claim(_, request) => resource.is_none() && request.takes(vendor),
        }
    }
}
