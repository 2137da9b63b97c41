//! From counters to rates, and from rates to findings.

use std::time::Duration;

use fastrand::Rng;
use topo_topology::samples::{
    Count, GpuReading, GpuState, LinkReading, Meter, Pace, Residency, Throttle, Traffic,
};

use crate::machines::{machine, named};

const STEP: Duration = Duration::from_secs(5);

#[test]
fn a_counter_that_wraps_resets_or_glitches_gives_the_true_rate_or_none() {
    let nic = machine(&named("hgx-h100")).nics.remove(0);
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let rate = rng.u64(1..10_000_000_000);
        let (mut meter, mut value) = (Meter::default(), u64::MAX - rng.u64(..rate * 200));
        let (mut known, mut last_total) = (0, 0);
        for round in 0..100 {
            value = match rng.u8(..30) {
                0 => 0,
                1 => rng.u64(..),
                _ => value.wrapping_add(rate * STEP.as_secs()),
            };
            let reading = vec![(Count::Sent, "tx", value), (Count::Received, "rx", 0)];
            let (sample, totals) = meter.port(&nic, 1, reading, STEP * round);
            let sent = sample.traffic.map(|traffic| traffic.tx);
            assert!(
                sent.is_none_or(|sent| sent == rate || sent == 0),
                "{seed}: {sent:?}"
            );
            assert_eq!(
                totals[&Count::Sent] - last_total,
                sent.unwrap_or(0) * STEP.as_secs()
            );
            (known, last_total) = (known + u32::from(sent.is_some()), totals[&Count::Sent]);
        }
        assert!(known > 80, "{seed}: only {known} rates");
    }
}

#[test]
fn what_a_port_does_not_count_is_absent() {
    let (nic, mut meter) = (machine(&named("hgx-h100")).nics.remove(0), Meter::default());
    let mut read = |round: u32| {
        let errors = ["a", "b"].map(|name| (Count::Errors, name, u64::from(round) * 10));
        meter.port(&nic, 1, errors.to_vec(), STEP * round)
    };
    assert_eq!(read(0).0.errors_per_second, None);
    let (sample, totals) = read(1);
    assert_eq!(sample.errors_per_second, Some(4.0));
    assert_eq!(
        (sample.traffic, sample.retransmits_per_second),
        (None, None)
    );
    assert_eq!(totals, [(Count::Errors, 20)].into());
}

#[test]
fn a_gpus_links_add_up_by_peer_and_one_that_is_reset_leaves_the_sum_unknown() {
    let peers = ["0000:01:00.0", "0000:01:00.0", "0000:02:00.0"];
    let mut meter = Meter::default();
    let mut read = |round, counts: [u64; 3]| {
        let link = |number: usize| LinkReading {
            number: number as u32,
            peer: peers[number].parse().ok(),
            sent: counts[number],
            received: 0,
        };
        let reading = GpuReading {
            links: (0..3).map(link).collect(),
            ..GpuReading::default()
        };
        let (sample, _) = meter.gpu(reading, STEP * round);
        let sent = |traffic: Traffic| traffic.tx;
        (
            sample.links.map(sent),
            Vec::from_iter(sample.peers.iter().map(|link| sent(link.traffic))),
        )
    };
    assert_eq!(read(0, [0, 0, 0]), (None, vec![]));
    assert_eq!(read(1, [5, 10, 20]), (Some(7), vec![3, 4]));
    assert_eq!(read(2, [10, 20, 0]), (None, vec![3]));
}

#[test]
fn a_throttler_counts_once_it_takes_a_twentieth_of_the_time() {
    let mut meter = Meter::default();
    let mut read = |cycles, power, heat| {
        let throttlers = vec![(Throttle::Power, power), (Throttle::Thermal, heat)];
        let reading = GpuReading {
            residency: Some(Residency { cycles, throttlers }),
            ..GpuReading::default()
        };
        meter.gpu(reading, STEP).0.throttle
    };
    assert_eq!(read(1000, 900, 900), None);
    assert_eq!(read(2000, 900, 949), Some(Throttle::None));
    assert_eq!(read(3000, 1900, 949), Some(Throttle::Power));
    assert_eq!(read(4000, 2900, 999), Some(Throttle::Thermal));
    assert_eq!(read(10, 0, 0), None);
}

#[test]
fn a_gpu_lags_behind_a_busy_job_and_is_idle_only_after_minutes() {
    let gpu = machine(&named("mi300x")).gpus.remove(0);
    let code = |latest_first: &[&[f32]], usual| {
        let history = (0..).step_by(5).zip(latest_first.concat());
        Pace::of(history)
            .finding(&gpu, usual)
            .map(|finding| finding.code)
            .unwrap_or_default()
    };
    assert_eq!(code(&[&[20.0; 13]], Some(90.0)), "GpuLagging");
    assert_eq!(code(&[&[20.0; 2]], Some(90.0)), "");
    assert_eq!(code(&[&[50.0; 13]], Some(90.0)), "");
    assert_eq!(code(&[&[10.0; 13]], Some(40.0)), "");
    assert_eq!(code(&[&[0.0; 4], &[95.0; 30]], Some(90.0)), "");
    assert_eq!(code(&[&[0.0; 20], &[95.0; 30]], None), "");
    assert_eq!(code(&[&[0.0; 25], &[95.0; 30]], None), "GpuIdle");
}

#[test]
fn a_fault_outranks_use_and_no_sample_is_not_no_use() {
    assert_eq!(GpuState::of(true, true, Some(99)), GpuState::Abnormal);
    assert_eq!(GpuState::of(false, false, None), GpuState::Free);
    let held =
        [None, Some(0), Some(49), Some(50)].map(|percent| GpuState::of(false, true, percent));
    assert_eq!(
        held,
        [
            GpuState::NoData,
            GpuState::Low,
            GpuState::Low,
            GpuState::High
        ]
    );
}
