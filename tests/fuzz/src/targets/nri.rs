//! What a container runtime sends to the plugin.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use anyhow::Result;
use prost::Message;
use topo_proto::nri::{Container, EventRequest, Request, Response, SynchronizeRequest};
use topo_proto::nri_wire::{Decoder, Packet, Service};

use super::nothing;
use crate::{Seeds, Target};

pub const TARGET: Target = Target {
    name: "nri",
    run,
    seeds,
    published: nothing,
    kibibytes: 12,
};

fn run(frames: &[u8]) -> Option<()> {
    let packets = decode(frames);
    let again = Vec::from_iter(packets.iter().flat_map(Packet::encode));
    assert_eq!(decode(&again), packets);
    for packet in &packets {
        match packet.service {
            Service::Runtime => drop(Response::decode(&packet.body[..]).ok()?),
            Service::Plugin => payload(&Request::decode(&packet.body[..]).ok()?)?,
        }
    }
    packets.first().map(drop)
}

fn decode(mut frames: &[u8]) -> Vec<Packet> {
    let (mut decoder, mut context) = (Decoder::default(), Context::from_waker(Waker::noop()));
    let next = || match pin!(decoder.next(&mut frames)).poll(&mut context) {
        Poll::Ready(packet) => packet.ok(),
        Poll::Pending => panic!("bytes in memory are never late"),
    };
    std::iter::from_fn(next).collect()
}

fn payload(call: &Request) -> Option<()> {
    match call.method.as_str() {
        "Synchronize" => SynchronizeRequest::decode(&call.payload[..]).map(drop).ok(),
        _ => EventRequest::decode(&call.payload[..]).map(drop).ok(),
    }
}

fn seeds() -> Result<Seeds> {
    let container = Container {
        id: "trainer".into(),
        env: vec!["TOPO_CPUS=0-3".into()],
        linux: Some(Default::default()),
        ..Container::default()
    };
    let running = SynchronizeRequest {
        // Enough for several frames.
        containers: vec![container.clone(); 200],
        ..SynchronizeRequest::default()
    };
    let created = EventRequest {
        container: Some(container),
        ..EventRequest::default()
    };
    let frames = |service, body| {
        let stream = 1;
        Packet {
            service,
            stream,
            body,
        }
        .encode()
    };
    let call = |method: &str, payload| {
        let method = method.to_owned();
        let request = Request {
            method,
            payload,
            ..Request::default()
        };
        frames(Service::Plugin, request.encode_to_vec())
    };
    Ok(vec![
        call("Synchronize", running.encode_to_vec()),
        [
            frames(Service::Runtime, Vec::new()),
            call("CreateContainer", created.encode_to_vec()),
        ]
        .concat(),
    ])
}
