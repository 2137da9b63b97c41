//! `kubectl topo top`: the page's figures, one GPU to a line.

use anyhow::{Result, bail};
use topo_api::{GpuList, LiveGpu, Page, Scope};
use topo_topology::samples::{GpuSample, Throttle, Traffic};
use topo_topology::{counted, join};

use crate::cluster::{NO_CLUSTER, Namespace};
use crate::find;
use crate::operator::{Location, Operator};
use crate::output::{Format, Row, optional, sections, table};

#[derive(clap::Args)]
pub struct Top {
    /// node/NAME, pod/NAME, or a job as `kubectl topo job` takes it. By default all that you may see, or with -n one namespace's.
    #[arg(value_name = "WHAT")]
    subject: Option<String>,
    /// How many GPUs to list, those with a fault or a warning first.
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: u16,
    #[command(flatten)]
    location: Location,
}

impl Top {
    pub fn run(self, namespace: &Namespace, format: Option<Format>) -> Result<String> {
        let mut scope = self.scope(namespace)?;
        let page = Page {
            limit: Some(self.limit.into()),
            ..Page::default()
        };
        let list: GpuList = namespace.cluster.session(NO_CLUSTER, async |config| {
            if scope.pod.is_some() {
                scope
                    .namespace
                    .get_or_insert_with(|| config.default_namespace.clone());
            }
            let query = [
                serde_urlencoded::to_string(&scope)?,
                serde_urlencoded::to_string(&page)?,
            ]
            .join("&");
            Operator::find(config, &self.location)
                .await?
                .get(&format!("/api/v1/gpus?{query}"))
                .await
        })?;
        format.map_or_else(|| draw(&list), |format| format.write(&list))
    }

    fn scope(&self, namespace: &Namespace) -> Result<Scope> {
        let mut scope = Scope {
            namespace: namespace.given().map(str::to_owned),
            ..Scope::default()
        };
        let Some(subject) = &self.subject else {
            return Ok(scope);
        };
        let (kind, name) = subject.split_once('/').unwrap_or_default();
        match kind.to_ascii_lowercase().as_str() {
            "node" | "nodes" | "no" => scope.node = Some(name.to_owned()),
            "pod" | "pods" | "po" => {
                scope.pod = Some(name.to_owned());
                if namespace.all_namespaces {
                    scope.namespace = find::pod(namespace, name)?.metadata.namespace;
                }
            }
            _ => match find::job(namespace, subject) {
                Ok(job) => {
                    (scope.namespace, scope.job) = (job.metadata.namespace, job.metadata.name)
                }
                Err(error) if kind.is_empty() => {
                    bail!("{error:#}; a node or a pod is node/NAME or pod/NAME")
                }
                Err(error) => return Err(error),
            },
        }
        Ok(scope)
    }
}

fn draw(list: &GpuList) -> Result<String> {
    let mut notes = Vec::new();
    if list.total == 0 {
        notes.push("There are no GPUs to show.\n".to_owned());
    }
    if list.gpus.len() < list.total {
        notes.push(format!(
            "These are {} of {}. See --limit.\n",
            list.gpus.len(),
            counted(list.total, "GPU")
        ));
    }
    if list.sample_seconds.is_none() {
        notes.push("Telemetry is off. The Helm value telemetry.enabled turns it on.\n".to_owned());
    }
    Ok(sections([
        table(&Vec::from_iter(list.gpus.iter().map(row)))?,
        notes.concat(),
    ]))
}

fn row(gpu: &LiveGpu) -> Row {
    let sample = gpu
        .sample
        .clone()
        .unwrap_or_else(|| GpuSample::new(gpu.address));
    let with = |value: Option<u32>, unit| optional(value.map(|value| format!("{value}{unit}")));
    let gib = |bytes: u64| (bytes as f64 / f64::from(1 << 30)).round();
    let memory = sample.memory_used_bytes.map(|used| match gpu.memory_bytes {
        Some(all) => format!("{}/{}Gi", gib(used), gib(all)),
        None => format!("{}Gi", gib(used)),
    });
    let hold = gpu.status.out_of_service.as_deref();
    let throttle = Throttle::REASONS
        .into_iter()
        .find(|(reason, _)| Some(*reason) == sample.throttle);
    vec![
        ("NODE", gpu.node.clone()),
        ("GPU", gpu.index.to_string()),
        ("STATE", gpu.status.name().to_owned()),
        ("USE", with(sample.utilization_percent.map(u32::from), "%")),
        ("MEMORY", optional(memory)),
        ("POWER", with(sample.power_watts, "W")),
        ("TEMP", with(sample.temperature_celsius, "C")),
        ("THROTTLE", optional(throttle.map(|(_, name)| name))),
        (
            "ERRORS",
            optional(sample.xids.or(sample.uncorrectable_errors)),
        ),
        ("LINKS(GB/s)", optional(sample.links.map(both_ways))),
        (
            "PCIE(GB/s)",
            optional(
                sample
                    .pcie
                    .map(both_ways)
                    .or(sample.pcie_bytes_per_second.map(gigabytes)),
            ),
        ),
        ("NIC", join(gpu.nics.iter().map(|nic| &nic.name), ",")),
        (
            "NIC(GB/s)",
            optional(Traffic::total(gpu.nics.iter().map(|nic| nic.traffic)).map(both_ways)),
        ),
        (
            "POD",
            join(
                gpu.pods
                    .iter()
                    .map(|pod| format!("{}/{}", pod.namespace, pod.name)),
                ",",
            ),
        ),
        (
            "FINDINGS",
            join(gpu.findings.iter().map(String::as_str).chain(hold), ","),
        ),
    ]
}

fn both_ways(Traffic { tx, rx }: Traffic) -> String {
    format!("{}/{}", gigabytes(tx), gigabytes(rx))
}

fn gigabytes(bytes: u64) -> String {
    format!("{:.1}", bytes as f64 / 1e9)
}
