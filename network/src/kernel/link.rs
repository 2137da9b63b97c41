//! Network interfaces.

use std::io;

use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use serde::{Deserialize, Serialize};

use super::Namespace;
use super::message::Message;

const RTM_NEWLINK: u16 = 16;
const RTM_DELLINK: u16 = 17;
const RTM_GETLINK: u16 = 18;
const RTM_SETLINK: u16 = 19;
const RTM_GETNSID: u16 = 90;

const IFLA_ADDRESS: u16 = 1;
const IFLA_IFNAME: u16 = 3;
const IFLA_MTU: u16 = 4;
const IFLA_LINK: u16 = 5;
const IFLA_MASTER: u16 = 10;
const IFLA_LINKINFO: u16 = 18;
const IFLA_NET_NS_FD: u16 = 28;
const IFLA_LINK_NETNSID: u16 = 37;
const IFLA_TARGET_NETNSID: u16 = 46;
const IFLA_PERM_ADDRESS: u16 = 54;
const IFLA_PARENT_DEV_NAME: u16 = 56;
const IFLA_INFO_KIND: u16 = 1;
const IFLA_INFO_DATA: u16 = 2;
const IFLA_VXLAN_LINK: u16 = 3;
const NETNSA_NSID: u16 = 1;
const NETNSA_FD: u16 = 3;
const IFF_UP: u32 = 1;
const IFF_LOWER_UP: u32 = 0x10000;
const IFLA_IPVLAN_MODE: u16 = 1;
const IPVLAN_MODE_L2: u16 = 0;
const IPVLAN: &str = "ipvlan";

// Offsets in `struct ifinfomsg`.
const INDEX: usize = 4;
const FLAGS: usize = 8;
const CHANGED_FLAGS: usize = 12;

/// What stays the same when an interface changes its namespace, name and index.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// The type of a virtual interface, such as `vlan`, which may borrow another's address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// Its device on the bus, which Linux names from 5.16.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// The permanent hardware address, or else the current one, in hexadecimal.
    pub mac: String,
}

impl Identity {
    /// Whether they are known to be of one type or one device, whatever their addresses.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.kind.is_some() || self.parent.is_some())
            && (&self.kind, &self.parent) == (&other.kind, &other.parent)
    }
}

#[derive(Debug, Clone)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub identity: Identity,
    pub mtu: u32,
    pub is_up: bool,
    pub has_carrier: bool,
    /// The bond, bridge or VRF that it is a member of.
    pub master: Option<u32>,
    /// The interface that it is stacked on.
    pub lower: Option<u32>,
    /// The ID of `lower`'s namespace, if that is another one.
    pub lower_namespace: Option<u32>,
}

impl Link {
    fn new(message: Message<16>) -> Option<Self> {
        let info = message.nested(IFLA_LINKINFO);
        let kind = info.as_ref().and_then(|info| info.text(IFLA_INFO_KIND));
        let lower = match kind.as_deref() {
            // These name their other end.
            Some("veth" | "netkit") => None,
            Some("vxlan") => {
                info.and_then(|info| info.nested(IFLA_INFO_DATA)?.number(IFLA_VXLAN_LINK))
            }
            _ => message.number(IFLA_LINK),
        };
        let mac = message.get(IFLA_PERM_ADDRESS).or(message.get(IFLA_ADDRESS));
        Some(Self {
            index: message.header_number(INDEX),
            name: message.text(IFLA_IFNAME)?,
            identity: Identity {
                kind,
                parent: message.text(IFLA_PARENT_DEV_NAME),
                mac: hex::encode(mac.unwrap_or_default()),
            },
            mtu: message.number(IFLA_MTU)?,
            is_up: message.header_number(FLAGS) & IFF_UP != 0,
            has_carrier: message.header_number(FLAGS) & IFF_LOWER_UP != 0,
            master: message.number(IFLA_MASTER),
            lower,
            lower_namespace: message.number(IFLA_LINK_NETNSID),
        })
    }

    pub fn is_bond(&self) -> bool {
        matches!(self.identity.kind.as_deref(), Some("bond" | "team"))
    }

    pub fn is_ipvlan(&self) -> bool {
        self.identity.kind.as_deref() == Some(IPVLAN)
    }

    fn request(&self) -> Message<16> {
        Message::new([0; 16]).with_header_number(INDEX, self.index)
    }
}

impl Namespace {
    pub fn links(&self) -> io::Result<Vec<Link>> {
        let request = Message::new([0; 16]);
        self.socket.dump(RTM_GETLINK, &request, Link::new)
    }

    /// Interfaces in other namespaces that are stacked on `link`. Only namespaces with an ID here
    /// are seen, which takes no more than a veth pair between the two.
    pub fn stacked_elsewhere(&self, link: &Link) -> io::Result<Vec<Link>> {
        let any = Message::new([0; 4]);
        let id = |answer: Message<4>| answer.number(NETNSA_NSID);
        let mut stacked = Vec::new();
        for other in self.socket.dump(RTM_GETNSID, &any, id)? {
            let request = Message::new([0; 16]).with_number(IFLA_TARGET_NETNSID, other);
            let pick = |found| Link::new(found).filter(|upper| upper.lower == Some(link.index));
            match self.socket.dump(RTM_GETLINK, &request, pick) {
                // That namespace has just been destroyed.
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
                found => stacked.extend(found?),
            }
        }
        // Asked last, since it is those dumps that give this namespace an ID in itself.
        let this = any.with_number(NETNSA_FD, self.descriptor());
        let own_id = self.socket.ask(RTM_GETNSID, 0, &this)?.and_then(id);
        stacked.retain(|upper| upper.lower_namespace == own_id);
        Ok(stacked)
    }

    /// Moves `link`, which arrives down and bare. It takes `name` there.
    pub fn send_link(&self, link: &Link, to: &Self, name: &str) -> io::Result<()> {
        let request = link.request().with_number(IFLA_NET_NS_FD, to.descriptor());
        self.set_link(&request.with_text(IFLA_IFNAME, name))
    }

    /// Makes it in `to` at once, so that the host never has it. The mode L2 answers ARP, which RoCE needs.
    pub fn add_ipvlan(&self, parent: &Link, to: &Self, name: &str) -> io::Result<()> {
        let mode = Message::new([]).with(IFLA_IPVLAN_MODE, IPVLAN_MODE_L2.to_ne_bytes());
        let info = Message::new([])
            .with_text(IFLA_INFO_KIND, IPVLAN)
            .with(IFLA_INFO_DATA, mode.encode()?);
        let request = Message::new([0; 16])
            .with_text(IFLA_IFNAME, name)
            .with_number(IFLA_LINK, parent.index)
            .with_number(IFLA_NET_NS_FD, to.descriptor())
            .with(IFLA_LINKINFO, info.encode()?);
        self.socket
            .change(RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, &request)
    }

    pub fn delete_link(&self, link: &Link) -> io::Result<()> {
        self.socket.change(RTM_DELLINK, 0, &link.request())
    }

    pub fn rename(&self, link: &Link, name: &str) -> io::Result<()> {
        self.set_link(&link.request().with_text(IFLA_IFNAME, name))
    }

    pub fn set_mtu(&self, link: &Link, mtu: u32) -> io::Result<()> {
        self.set_link(&link.request().with_number(IFLA_MTU, mtu))
    }

    pub fn set_up(&self, link: &Link, is_up: bool) -> io::Result<()> {
        let request = link.request().with_header_number(CHANGED_FLAGS, IFF_UP);
        self.set_link(&request.with_header_number(FLAGS, if is_up { IFF_UP } else { 0 }))
    }

    fn set_link(&self, request: &Message<16>) -> io::Result<()> {
        self.socket.change(RTM_SETLINK, 0, request)
    }
}
