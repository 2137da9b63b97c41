//! Decides whether an interface may leave the host, and what goes with it.

use std::io;
use std::net::IpAddr;

use crate::Refusal;
use crate::kernel::{Address, Family, Link, Namespace, Route, Rule, Sysctls};
use crate::setup::Setup;

/// What the host's network says about one interface.
pub struct Survey {
    link: Link,
    links: Vec<Link>,
    stacked_elsewhere: Vec<Link>,
    addresses: Vec<Address>,
    other_addresses: Vec<Address>,
    /// Default routes, and those that depend on the interface.
    routes: Vec<Route>,
    rules: Vec<Rule>,
    sysctls: Sysctls,
    sysctls_of_all: Sysctls,
}

impl Survey {
    /// None if the host has no such interface.
    pub fn read(host: &Namespace, name: &str) -> io::Result<Option<Self>> {
        let links = host.links()?;
        let Some(link) = links.iter().find(|link| link.name == name).cloned() else {
            return Ok(None);
        };
        let is_own = |address: &Address| address.link() == link.index;
        let (addresses, other_addresses) = host.addresses()?.into_iter().partition(is_own);
        let mut survey = Self {
            stacked_elsewhere: host.stacked_elsewhere(&link)?,
            link,
            links,
            addresses,
            other_addresses,
            routes: Vec::new(),
            rules: host.rules()?,
            sysctls: host.sysctls(name)?,
            sysctls_of_all: host.sysctls("all")?,
        };
        survey.routes = host.routes(|route| route.is_default() || survey.is_needed_by(route))?;
        Ok(Some(survey))
    }

    /// What must be set up wherever the interface goes, if it may go.
    pub fn into_setup(self) -> Result<Setup, Refusal> {
        self.check_links()?;
        self.check_routes()?;
        if self.addresses().all(Address::is_link_local) {
            return Err(Refusal::NoAddress(self.link.name));
        }
        let rules = self.rules.iter().filter(|rule| self.owns(rule));
        Ok(Setup {
            addresses: self.addresses().cloned().collect(),
            routes: self.routes().cloned().collect(),
            rules: rules.cloned().collect(),
            name: self.link.name,
            identity: self.link.identity,
            mtu: self.link.mtu,
            up: self.link.is_up,
            sysctls_in_force: self.sysctls.in_force(&self.sysctls_of_all),
            sysctls: self.sysctls,
        })
    }

    fn check_links(&self) -> Result<(), Refusal> {
        let interface = self.link.name.clone();
        if self.link.is_bond() {
            return Err(Refusal::Bond(interface));
        }
        let is_master = |other: &&Link| Some(other.index) == self.link.master;
        if let Some(master) = self.links.iter().find(is_master) {
            let master = master.name.clone();
            return Err(Refusal::Member { interface, master });
        }
        let this = Some(self.link.index);
        let is_upper = |other: &&Link| {
            other.master == this || (other.lower == this && other.lower_namespace.is_none())
        };
        let here = self.links.iter().find(is_upper);
        let elsewhere = self.stacked_elsewhere.first();
        let upper = here.map(|upper| upper.name.clone());
        match upper.or(elsewhere.map(|upper| format!("{} of another namespace", upper.name))) {
            Some(upper) => Err(Refusal::Stacked { interface, upper }),
            None => Ok(()),
        }
    }

    fn check_routes(&self) -> Result<(), Refusal> {
        let interface = self.link.name.clone();
        let defaults = self.best_default_routes();
        if defaults.iter().any(|route| self.is_needed_by(route))
            || self.routes().any(|route| self.is_default_by_rule(route))
        {
            return Err(Refusal::DefaultRoute(interface));
        }
        if defaults.iter().any(|route| route.links().is_empty()) {
            return Err(Refusal::HiddenDefaultRoute(interface));
        }
        // The kernel would take the whole of such a route from the host.
        let is_shared = |route: &&Route| {
            self.is_needed_by(route) && route.links().iter().any(|&hop| hop != self.link.index)
        };
        match self.routes.iter().find(is_shared) {
            Some(route) => Err(Refusal::SharedRoute {
                interface,
                destination: route.to_string(),
            }),
            None => Ok(()),
        }
    }

    /// Those of the lowest metric in the main table: IPv4's, or else IPv6's.
    fn best_default_routes(&self) -> Vec<&Route> {
        let defaults = self.routes.iter().filter(|route| route.is_main_default());
        let rank = |route: &Route| (route.family() != Some(Family::V4), route.metric());
        let best = defaults.clone().map(rank).min();
        defaults.filter(|route| Some(rank(route)) == best).collect()
    }

    fn is_default_by_rule(&self, route: &Route) -> bool {
        let overrides = |rule: &Rule| leads_to(rule, route) && rule.overrides_main_table();
        route.is_default() && self.rules.iter().any(overrides)
    }

    fn is_needed_by(&self, route: &Route) -> bool {
        let is_only_here = |source: IpAddr| {
            let has_it = |address: &Address| address.ip() == Some(source);
            self.addresses.iter().any(has_it) && !self.other_addresses.iter().any(has_it)
        };
        route.uses(&self.link) || route.preferred_source().is_some_and(is_only_here)
    }

    fn owns(&self, rule: &Rule) -> bool {
        let interfaces = rule.interfaces();
        let selects = |addresses: &[Address]| {
            let mut ips = addresses.iter().filter_map(Address::ip);
            rule.source()
                .is_some_and(|source| ips.any(|ip| source.covers(ip)))
        };
        let by_table = self.routes().any(|route| leads_to(rule, route));
        if rule.is_inverted() {
            by_table
        } else if interfaces.is_empty() {
            by_table || (selects(&self.addresses) && !selects(&self.other_addresses))
        } else {
            interfaces.contains(&self.link.name)
        }
    }

    fn addresses(&self) -> impl Iterator<Item = &Address> {
        let all = self.addresses.iter();
        all.filter(|address| address.is_worth_keeping())
    }

    fn routes(&self) -> impl Iterator<Item = &Route> {
        self.routes.iter().filter(|route| route.uses(&self.link))
    }
}

fn leads_to(rule: &Rule, route: &Route) -> bool {
    let table = route.custom_table();
    rule.family() == route.family() && table.is_some() && rule.table() == table
}
