//! A sample as a message, and back.

use anyhow::{Context, Result, ensure};
use topo_proto::telemetry as message;
use topo_topology::PciAddress;
use topo_topology::samples::{GpuSample, PeerTraffic, PortSample, Sample, Throttle, Traffic};

/// The largest message that the operator reads. One of eight GPUs has 2 KiB, without collectives.
pub const MAX_BYTES: usize = 1 << 20;
/// The buffer that a stream starts with. It grows to the largest message.
pub const READ_BYTES: usize = 4096;
const MAX_GPUS: usize = 64;
const MAX_PORTS: usize = 512;
const THROTTLES: [(Throttle, message::Throttle); 4] = [
    (Throttle::None, message::Throttle::None),
    (Throttle::Power, message::Throttle::Power),
    (Throttle::Thermal, message::Throttle::Thermal),
    (Throttle::Hardware, message::Throttle::Hardware),
];

/// Leaves out the traffic to a GPU that is not in the sample.
pub fn encode(sample: &Sample) -> message::Sample {
    let traffic = |Traffic { tx, rx }| message::Traffic { tx, rx };
    let peer = |peer: &PeerTraffic| {
        Some(message::Peer {
            gpu: sample
                .gpus
                .iter()
                .position(|gpu| gpu.address == peer.peer)?
                .try_into()
                .ok()?,
            traffic: Some(traffic(peer.traffic)),
        })
    };
    let throttle = |own| THROTTLES.into_iter().find(|(known, _)| Some(*known) == own);
    let gpu = |gpu: &GpuSample| message::Gpu {
        address: gpu.address.to_string(),
        utilization_percent: gpu.utilization_percent.map(u32::from),
        memory_used_bytes: gpu.memory_used_bytes,
        power_watts: gpu.power_watts,
        temperature_celsius: gpu.temperature_celsius,
        throttle: throttle(gpu.throttle)
            .map_or(message::Throttle::Unknown, |(_, sent)| sent)
            .into(),
        xids: gpu.xids,
        uncorrectable_errors: gpu.uncorrectable_errors,
        correctable_errors: gpu.correctable_errors,
        links: gpu.links.map(traffic),
        peers: gpu.peers.iter().filter_map(peer).collect(),
        pcie: gpu.pcie.map(traffic),
        pcie_bytes_per_second: gpu.pcie_bytes_per_second,
    };
    let port = |port: &PortSample| message::Port {
        nic: port.nic.to_string(),
        port: port.port,
        traffic: port.traffic.map(traffic),
        errors_per_second: port.errors_per_second,
        retransmits_per_second: port.retransmits_per_second,
        congestion_per_second: port.congestion_per_second,
        waits_per_second: port.waits_per_second,
    };
    message::Sample {
        gpus: sample.gpus.iter().map(gpu).collect(),
        ports: sample.ports.iter().map(port).collect(),
        ..message::Sample::default()
    }
}

/// A value that cannot be is taken as unknown, and a device that cannot be fails the message.
pub fn decode(message: &message::Sample) -> Result<Sample> {
    ensure!(
        message.gpus.len() <= MAX_GPUS && message.ports.len() <= MAX_PORTS,
        "a sample has at most {MAX_GPUS} GPUs and {MAX_PORTS} ports"
    );
    let addresses = message.gpus.iter().map(|gpu| gpu.address.parse());
    let addresses: Vec<PciAddress> = addresses
        .collect::<Result<_, _>>()
        .ok()
        .context("a GPU has no PCI address")?;
    let traffic = |message::Traffic { tx, rx }| Traffic { tx, rx };
    let peer = |peer: &message::Peer| {
        Some(PeerTraffic {
            peer: *addresses.get(peer.gpu as usize)?,
            traffic: traffic(peer.traffic?),
        })
    };
    let gpu = |(gpu, &address): (&message::Gpu, _)| GpuSample {
        address,
        utilization_percent: gpu
            .utilization_percent
            .filter(|&percent| percent <= 100)
            .map(|percent| percent as u8),
        memory_used_bytes: gpu.memory_used_bytes,
        power_watts: gpu.power_watts,
        temperature_celsius: gpu.temperature_celsius,
        throttle: THROTTLES
            .into_iter()
            .find(|(_, sent)| *sent == gpu.throttle())
            .map(|(own, _)| own),
        xids: gpu.xids,
        uncorrectable_errors: gpu.uncorrectable_errors,
        correctable_errors: gpu.correctable_errors,
        links: gpu.links.map(traffic),
        peers: gpu
            .peers
            .iter()
            .take(addresses.len())
            .filter_map(peer)
            .collect(),
        pcie: gpu.pcie.map(traffic),
        pcie_bytes_per_second: gpu.pcie_bytes_per_second,
    };
    let rate = |rate: Option<f32>| rate.filter(|rate| (0.0..f32::INFINITY).contains(rate));
    let port = |port: &message::Port| {
        Ok(PortSample {
            nic: port
                .nic
                .parse()
                .ok()
                .context("a port has no NIC's address")?,
            port: port.port,
            traffic: port.traffic.map(traffic),
            errors_per_second: rate(port.errors_per_second),
            retransmits_per_second: rate(port.retransmits_per_second),
            congestion_per_second: rate(port.congestion_per_second),
            waits_per_second: rate(port.waits_per_second),
        })
    };
    Ok(Sample {
        gpus: message.gpus.iter().zip(&addresses).map(gpu).collect(),
        ports: message.ports.iter().map(port).collect::<Result<_>>()?,
    })
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn random(rng: &mut Rng) -> Sample {
        let address = |bus| PciAddress {
            bus,
            ..PciAddress::default()
        };
        let number = |rng: &mut Rng| rng.bool().then(|| rng.u64(..3) * rng.u64(..1 << 40));
        let traffic = |rng: &mut Rng| {
            number(rng).map(|tx| Traffic {
                tx,
                rx: rng.u64(..),
            })
        };
        let gpus = Vec::from_iter((0..4).map(|bus| GpuSample {
            address: address(bus),
            utilization_percent: rng.bool().then(|| rng.u8(..=100)),
            memory_used_bytes: number(rng),
            power_watts: number(rng).map(|number| number as u32),
            temperature_celsius: number(rng).map(|number| number as u32),
            throttle: THROTTLES.get(rng.usize(..5)).map(|(own, _)| *own),
            xids: number(rng),
            uncorrectable_errors: number(rng),
            correctable_errors: number(rng),
            links: traffic(rng),
            peers: Vec::from_iter(traffic(rng).map(|traffic| PeerTraffic {
                peer: address(3 - bus),
                traffic,
            })),
            pcie: traffic(rng),
            pcie_bytes_per_second: number(rng),
        }));
        let rate = |rng: &mut Rng| number(rng).map(|number| number as f32);
        let port = PortSample {
            nic: rng
                .choice(["0000:09:00.0", "virtual/eth0"])
                .unwrap()
                .parse()
                .unwrap(),
            port: rng.u32(1..3),
            traffic: traffic(rng),
            errors_per_second: rate(rng),
            retransmits_per_second: rate(rng),
            congestion_per_second: rate(rng),
            waits_per_second: rate(rng),
        };
        Sample {
            gpus,
            ports: vec![port],
        }
    }

    #[test]
    fn every_value_comes_through_and_zero_stays_apart_from_unknown() {
        for seed in 0..200 {
            let sample = random(&mut Rng::with_seed(seed));
            assert_eq!(decode(&encode(&sample)).unwrap(), sample, "seed {seed}");
        }
    }

    #[test]
    fn nonsense_is_unknown_or_refused() {
        let mut message = encode(&random(&mut Rng::with_seed(0)));
        let gpu = &mut message.gpus[0];
        (gpu.utilization_percent, gpu.throttle) = (Some(256), 99);
        gpu.peers = vec![message::Peer {
            gpu: 4,
            traffic: Some(message::Traffic::default()),
        }];
        message.ports[0].errors_per_second = Some(f32::NAN);
        let Sample { gpus, ports } = decode(&message).unwrap();
        assert_eq!(
            (gpus[0].utilization_percent, gpus[0].throttle),
            (None, None)
        );
        assert_eq!((gpus[0].peers.len(), ports[0].errors_per_second), (0, None));

        message.gpus[0].address = "<b>".into();
        assert_eq!(
            decode(&message).unwrap_err().to_string(),
            "a GPU has no PCI address"
        );
        message.gpus = vec![message.gpus[1].clone(); MAX_GPUS + 1];
        assert!(
            decode(&message)
                .unwrap_err()
                .to_string()
                .contains("at most 64 GPUs")
        );
    }
}
