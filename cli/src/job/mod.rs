//! `kubectl topo job`.

mod fold;
mod grid;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use kube::ResourceExt;
use topo_crds::{
    Eviction, JOB_TOPOLOGY_LABEL, JobPlacement, JobTopology, JobTopologyStatus, Member,
    MemberPhase, PlacementState,
};
use topo_topology::{Finding, counted, join, named_rails, printable};

use self::fold::{Alike, fold, left_out};
use crate::cluster::{Cluster, NO_CLUSTER, is_name};
use crate::output::{
    Format, Row, finding, optional, paragraph, sections, table, titled, verdict, verdicts,
};
use crate::pending;
use crate::workload::reference;

const MAX_FINDINGS: usize = 8;

/// Says why the first of the pending members waits.
pub fn waiting_member(object: &JobTopology, cluster: &Cluster) -> Option<String> {
    let mut members = object.status.as_ref()?.members.iter();
    let pod = &members
        .find(|it| it.phase == MemberPhase::Pending && is_name(&it.pod))?
        .pod;
    let namespace = object.namespace()?;
    let cause = cluster.ask(NO_CLUSTER, async |client| {
        Ok(pending::explain(client, &namespace, pod).await)
    });
    Some(paragraph(
        "",
        &format!("{pod} is Pending, because {}.", cause.ok()??),
    ))
}

pub fn run(
    object: &JobTopology,
    waiting: Option<String>,
    all: bool,
    format: Option<Format>,
) -> Result<String> {
    if let Some(format) = format {
        return format.write(object);
    }
    let status = object
        .status
        .as_ref()
        .context("the JobTopology has no status")?;
    Ok(sections([
        headline(status),
        verdicts(&status.verdicts),
        titled(
            "Evictions:",
            status.evictions.iter().map(eviction).collect(),
        ),
        members(&status.members, all)?,
        unlisted(object, status),
        status.placement.as_ref().map(placement).unwrap_or_default() + &waiting.unwrap_or_default(),
        titled("Rails:", grid::draw(&status.members, all)?),
        titled("Findings:", findings(&status.findings, all)),
    ]))
}

fn headline(status: &JobTopologyStatus) -> String {
    let summary = &status.summary;
    let verdict = verdict(status.alignment, summary.reason.as_deref());
    let mut facts = vec![counted(summary.members as usize, "member")];
    facts.extend((summary.pending > 0).then(|| format!("{} pending", summary.pending)));
    facts.extend((summary.nodes > 0).then(|| counted(summary.nodes as usize, "node")));
    facts.extend(
        summary
            .gpus
            .map(|gpus| match Vec::from_iter(models(&status.members))[..] {
                [only] => counted(gpus as usize, &format!("{only} GPU")),
                _ => counted(gpus as usize, "GPU"),
            }),
    );
    let coupling = match (summary.members, status.independent) {
        (..=1, _) => "",
        (_, true) => "; the replicas are independent, and not compared",
        (_, false) => "; the members work in step",
    };
    let name = reference(&status.workload);
    let until = status.retention.as_ref().and_then(|it| it.until.as_ref());
    let kept = until.map(|until| {
        paragraph(
            "",
            &format!("It has ended. Topo keeps this view until {until}."),
        )
    });
    paragraph("", &format!("{name}: {}, {verdict}", status.phase))
        + &paragraph("", &(facts.join(", ") + coupling))
        + &kept.unwrap_or_default()
}

fn eviction(
    Eviction {
        time,
        pod,
        node,
        pair,
        cause,
        reason,
        ..
    }: &Eviction,
) -> String {
    paragraph("", &format!("{pod} on {node} at {time} ({cause})"))
        + &paragraph(
            "    ",
            &format!("Its pair {pair} had a lasting fault: {reason}."),
        )
}

fn placement(placement: &JobPlacement) -> String {
    let rails = named_rails(&placement.rails);
    let state = match placement.state {
        PlacementState::Waiting => "Topo holds pods at its gate.".to_owned(),
        PlacementState::Unplanned => "Not every pod has a plan.".to_owned(),
        PlacementState::Planned => format!("Topo has planned {rails}."),
        PlacementState::Kept => format!("Topo's plan for {rails} was kept."),
        PlacementState::NotKept => format!("Topo's plan for {rails} was not kept."),
    };
    let message = placement.message.as_deref().map(printable);
    paragraph("", &join([state].into_iter().chain(message), " "))
}

fn models(members: &[Member]) -> BTreeSet<&String> {
    members
        .iter()
        .filter_map(|member| member.model.as_ref())
        .collect()
}

fn members(members: &[Member], all: bool) -> Result<String> {
    let folded = fold(Vec::from_iter(members), all, |member| {
        (
            &member.role,
            member.phase,
            member.node.is_some(),
            member.gpus,
            &member.model,
            member.path,
            member.alignment,
        )
    });
    let has_several_models = models(members).len() > 1;
    let row = |alike: &Alike| -> Row {
        let member = alike.first();
        let mut row = alike.identity();
        row.extend([
            ("ROLE", optional(member.role.as_ref())),
            ("NODE", alike.nodes()),
            ("PHASE", member.phase.to_string()),
            ("GPUS", optional(member.gpus)),
            (
                "MODEL",
                optional(member.model.as_ref().filter(|_| has_several_models)),
            ),
            ("PATH", optional(member.path)),
            ("FINDINGS", join(&member.findings, ",")),
        ]);
        row
    };
    let mut text =
        table(&Vec::from_iter(folded.iter().map(row)))? + &left_out(members.len(), &folded);
    if folded.iter().any(Alike::is_folded) {
        text += "Members that are alike share a row; --all lists each.\n";
    }
    Ok(text)
}

/// Says how to see the members that the object has no room for.
fn unlisted(object: &JobTopology, status: &JobTopologyStatus) -> String {
    let listed = status.members.len();
    let rest = (status.summary.members as usize).saturating_sub(listed);
    if rest == 0 {
        return String::new();
    }
    let text = format!(
        "The JobTopology lists {}, those with findings first, and leaves out {rest}. \
         This lists all that hold GPUs:",
        counted(listed, "member")
    );
    let namespace = optional(object.namespace().map(|name| format!(" -n {name}")));
    let command = format!(
        "kubectl get podtopologies{namespace} -l {JOB_TOPOLOGY_LABEL}={}",
        object.name_any()
    );
    format!("{}    {}\n", paragraph("", &text), printable(&command))
}

fn findings(findings: &[Finding], all: bool) -> String {
    let shown = if all { findings.len() } else { MAX_FINDINGS };
    let mut text: String = findings.iter().take(shown).map(finding).collect();
    if findings.len() > shown {
        text += &format!("… and {} more; --all lists each.\n", findings.len() - shown);
    }
    text
}
