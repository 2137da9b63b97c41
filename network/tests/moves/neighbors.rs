//! LLDP is heard wherever a NIC's interface is.

use topo_formats::Store;
use topo_network::NeighborWatch;
use topo_topology::fabric::lldp;
use topo_topology::{LinkLayer, Location, Nic, join};

use crate::net::{Net, eventually};
use crate::node::{Node, RAIL, loan};

/// From the switch's end of `rail0`.
#[allow(unsafe_code, reason = "rustix has no link-layer addresses")]
fn announce(switch: &Net, name: u8) {
    let fields = [2, 2, 7, name, 4, 2, 7, b'1', 6, 2, 0, 120];
    let frame = [
        &lldp::NEAREST_BRIDGE[..],
        &[2; 6],
        &lldp::PROTOCOL.to_be_bytes(),
        &fields,
    ]
    .concat();
    let index = switch.index("to-rail0").unwrap();
    // SAFETY: the frame and the address have the given sizes, and the socket is closed here.
    switch.inside(|| unsafe {
        let socket = libc::socket(libc::AF_PACKET, libc::SOCK_RAW | libc::SOCK_CLOEXEC, 0);
        let address = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_ifindex: index.cast_signed(),
            ..std::mem::zeroed()
        };
        libc::sendto(
            socket,
            frame.as_ptr().cast(),
            frame.len(),
            0,
            (&raw const address).cast(),
            size_of_val(&address) as u32,
        );
        libc::close(socket);
    });
}

#[test]
fn a_nic_hears_its_switch_on_the_host_in_a_pod_and_back_on_the_host() {
    let node = Node::new(RAIL);
    let (pod, store) = (node.pod(), Store::open(node.state.path()).unwrap());
    let loan = loan("rail0", &pod.path());
    let mut nic = Nic {
        rdma: true,
        netdev: Some("rail0".into()),
        link_layer: Some(LinkLayer::Ethernet),
        ..Nic::new(loan.nic.clone(), Location::default())
    };
    let mut watch = NeighborWatch::new(node.state.path().into(), node.host.path(), store);
    let mut hears = |nic: &Nic, name: u8| {
        eventually(|| {
            announce(&node.switch, name);
            join(
                &watch.look(std::slice::from_ref(nic), false)[&nic.address],
                "",
            ) == format!("{} port 1", char::from(name))
        })
    };
    assert!(hears(&nic, b'a'));
    node.reconcile(std::slice::from_ref(&loan));
    nic.in_pod = true;
    assert!(hears(&nic, b'b'));
    node.reconcile(&[]);
    nic.in_pod = false;
    assert!(hears(&nic, b'c'));
    // It leaves and returns between two looks.
    node.reconcile(&[loan]);
    node.reconcile(&[]);
    assert!(hears(&nic, b'd'));
}
