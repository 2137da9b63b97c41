//! Judges a simulated job by some of the evidence.

use topo_collectives::evidence::ras::{Activity, Answer, Poller};
use topo_collectives::evidence::{Evidence, Notes, flight_recorder};
use topo_collectives::log::Reader;
use topo_collectives::verdict::{ContainerEvidence, Culprit, Symptoms, Verdict, VerdictTracker};

use super::calls::Calls;
use super::pod::Pod;
use super::timeline::Timeline;
use super::{Fault, Job, PATIENCE, gpu_of, pod_name};

/// RAS gives up on a stopped process after this many seconds.
const KEEP_ALIVE: f64 = 6.0;

/// What a verdict may draw on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// Topo's profiler.
    Profiler,
    /// NCCL's RAS.
    Ras,
    /// PyTorch's log lines, if the job stands still when the run ends.
    Watchdog,
    /// Its dumps, likewise.
    FlightRecorder,
    /// The profiler and RAS.
    Both,
    /// Those two, where a GPU that stalls or slows down also has a finding, such as an Xid or a throttled clock.
    WithHardware,
}

pub struct Observer {
    source: Source,
    tracker: VerdictTracker,
    poller: Poller,
    /// With the time at which it comes.
    reply: Option<(f64, Answer)>,
    verdicts: Vec<Verdict>,
}

fn locate(who: &mut Culprit) {
    (who.pod, who.gpu) = (who.rank.map(pod_name), who.rank.and_then(gpu_of));
}

impl Observer {
    pub fn new(source: Source) -> Self {
        Self {
            source,
            tracker: VerdictTracker::default(),
            poller: Poller::default(),
            reply: None,
            verdicts: Vec::new(),
        }
    }

    pub fn look(
        &mut self,
        job: &Job,
        timeline: &Timeline,
        pods: &[Pod],
        calls: &Calls,
        second: u32,
        is_last: bool,
    ) -> &[Verdict] {
        let has_timed_out = is_last
            && matches!(
                job.fault,
                Some((
                    ..,
                    Fault::Stopped | Fault::Absent | Fault::BlockedLink | Fault::StalledGpu
                ))
            );
        match self.source {
            Source::Watchdog if has_timed_out => {
                let mut reader = Reader::new(8 << 20);
                let notes = reader
                    .feed(calls.log(timeline).as_bytes())
                    .map(|()| reader.notes());
                self.verdicts =
                    Verdict::all_of(&Notes::evidence(notes.iter().map(|it| (None, it)), |_| {
                        true
                    }));
            }
            Source::FlightRecorder if has_timed_out => {
                let waits = flight_recorder::waits(&calls.dumps(timeline));
                self.verdicts = Verdict::all_of(&Evidence {
                    waits,
                    ..Evidence::default()
                });
            }
            Source::Watchdog | Source::FlightRecorder => {}
            _ if second <= 2 * PATIENCE.interval => {}
            _ => self.follow(job, timeline, pods, calls, second),
        }
        &self.verdicts
    }

    fn follow(&mut self, job: &Job, timeline: &Timeline, pods: &[Pod], calls: &Calls, second: u32) {
        let (now, mut evidence) = (f64::from(second), Evidence::default());
        let fault = job.fault.filter(|(since, ..)| *since <= now);
        if self.source != Source::Profiler {
            if let Some((_, answer)) = self.reply.take_if(|(time, _)| *time <= now) {
                self.poller.take("", Some(answer), second.into());
            }
            if self
                .poller
                .ask(&[""], Activity::Unclear, second.into())
                .is_some()
            {
                let stopped = fault.filter(|(.., kind)| *kind == Fault::Stopped);
                self.reply = Some((
                    stopped.map_or(now, |(since, ..)| since + KEEP_ALIVE),
                    calls.answer(timeline),
                ));
            }
            evidence.waits.extend(self.poller.waits(false));
            evidence
                .waits
                .iter_mut()
                .flat_map(|wait| &mut wait.absentees)
                .for_each(|it| locate(&mut it.who));
        }
        if let (
            Source::WithHardware,
            Some((since, rank, kind @ (Fault::StalledGpu | Fault::SlowGpu))),
        ) = (self.source, fault)
            && now >= since + f64::from(PATIENCE.interval)
        {
            let mut who = Culprit {
                rank: Some(rank),
                ..Culprit::default()
            };
            locate(&mut who);
            evidence.findings.push((who, kind == Fault::StalledGpu));
        }
        let counted = pods.iter().filter(|_| self.source != Source::Ras);
        let containers = Vec::from_iter(counted.map(|pod| ContainerEvidence {
            report: &pod.report,
            is_busy: true,
        }));
        let mut symptoms = Symptoms::of(&containers, false);
        symptoms.is_undecided = self.poller.is_undecided(Activity::Unclear);
        symptoms.weigh(&evidence, |_| true, false);
        self.tracker.look(
            symptoms,
            &mut self.verdicts,
            PATIENCE,
            second.into(),
            |_| {},
        );
    }
}
