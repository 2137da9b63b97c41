//! Keeps the webhook's configuration trusting the leader, and leaves no pod at the gate that nobody would release.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use topo_uplink::LeaderEndpoint;
use tracing::{info, warn};

use super::lenient::Lenient;
use super::{Term, gates};
use crate::model::Release;
use crate::records::{Gate, Key, PodFields};
use crate::settings::{PlacementMode, Settings};

/// A tool that applies the chart again may take the certificate out.
const CHECK: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(1);
const ANSWER: Duration = Duration::from_secs(3);
/// A pod that has just got the gate is stored within this time.
const ADMISSION_TIME: Duration = Duration::from_millis(200);
/// Helm may delete the configuration just after the Deployment.
const REMOVAL_TIME: Duration = Duration::from_secs(2);
/// Of each call of an operator that ends. Nobody may come after it, but it must end within its grace period.
const TRIES: u32 = 4;
const CONCURRENT_RELEASES: usize = 16;

pub struct Webhook {
    client: Client,
    /// Of its configuration.
    name: String,
}

impl Webhook {
    pub fn new(client: Client, name: &str) -> Self {
        Self {
            client,
            name: name.to_owned(),
        }
    }

    fn api(&self) -> Api<MutatingWebhookConfiguration> {
        Api::all(self.client.clone())
    }

    pub async fn publish_certificate(
        &self,
        mut term: watch::Receiver<Term>,
        endpoint: watch::Receiver<LeaderEndpoint>,
    ) -> Infallible {
        let mut published: Option<(String, Instant)> = None;
        loop {
            let certificate = endpoint.borrow().certificate.clone();
            let is_fresh = published
                .as_ref()
                .is_some_and(|(last, time)| *last == certificate && time.elapsed() < CHECK);
            if term
                .borrow_and_update()
                .is_none_or(|end| end <= Instant::now())
            {
                published = None;
            } else if !is_fresh {
                match timeout(ANSWER, self.trust(&certificate))
                    .await
                    .context("no answer")
                    .flatten()
                {
                    Ok(()) => published = Some((certificate, Instant::now())),
                    Err(error) => warn!("cannot put the certificate on the webhook: {error}"),
                }
            }
            tokio::select! {
                Ok(()) = term.changed() => {}
                () = sleep(RETRY) => {}
            }
        }
    }

    async fn trust(&self, certificate: &str) -> Result<()> {
        let bundle = Some(ByteString(certificate.into()));
        let hooks = self
            .api()
            .get_opt(&self.name)
            .await?
            .and_then(|it| it.webhooks);
        for hook in hooks
            .into_iter()
            .flatten()
            .filter(|hook| hook.client_config.ca_bundle != bundle)
        {
            let patch =
                json!({"webhooks": [{"name": hook.name, "clientConfig": {"caBundle": bundle}}]});
            self.api()
                .patch_metadata(
                    &self.name,
                    &PatchParams::default(),
                    &Patch::Strategic(patch),
                )
                .await?;
        }
        Ok(())
    }

    /// For a leader that ends, and may have no successor soon. Returns whether any pod still has the gate.
    pub async fn release_impatient_pods(&self, settings: &Settings) -> Result<bool> {
        sleep(ADMISSION_TIME).await;
        let is_impatient = |pod: &PodFields| {
            let scheduling = pod.scheduling();
            scheduling.gate == Gate::Last
                && settings.mode_of(scheduling.mode) != PlacementMode::Require
        };
        self.release(is_impatient).await
    }

    /// The configuration goes with an uninstall, with `placement.mode: off`, and with a rollback to a release that has no placement.
    pub async fn release_all_if_removed(&self, may_follow: bool) -> Result<()> {
        let is_removed = async || {
            let api = self.api();
            anyhow::Ok(retry(|| api.get_metadata_opt(&self.name)).await?.is_none())
        };
        if may_follow && !is_removed().await? {
            sleep(REMOVAL_TIME).await;
        }
        if is_removed().await? {
            self.release(|_| true).await?;
        }
        Ok(())
    }

    /// Returns whether it has left any.
    async fn release(&self, is_due: impl Fn(&PodFields) -> bool) -> Result<bool> {
        let api = Api::<Lenient<PodFields>>::all_with(
            self.client.clone(),
            &ApiResource::erase::<Pod>(&()),
        );
        let (mut params, mut has_left) = (
            ListParams::default().fields("spec.nodeName=").limit(200),
            false,
        );
        loop {
            let page = retry(|| api.list(&params)).await?;
            let gated = page
                .items
                .iter()
                .filter_map(|pod| Some((pod, pod.fields.as_ref().ok()?)));
            let gated = gated.filter(|(_, fields)| fields.gate() != Gate::None);
            let (due, left): (Vec<_>, Vec<_>) = gated.partition(|(_, fields)| is_due(fields));
            has_left |= !left.is_empty();
            let lift = async |(pod, fields): (&Lenient<PodFields>, &PodFields)| {
                let key = Key::new(&pod.namespace().unwrap_or_default(), &pod.name_any());
                let release = Release {
                    uid: fields.uid().to_owned(),
                    ..Release::default()
                };
                match retry(|| gates::release(&self.client, &key, &release)).await {
                    Ok(()) => info!("the pod {key} is released without a plan"),
                    Err(error) => warn!("cannot release the pod {key}: {error}"),
                }
            };
            stream::iter(due)
                .for_each_concurrent(CONCURRENT_RELEASES, &lift)
                .await;
            match page.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => params = params.continue_token(&token),
                None => return Ok(has_left),
            }
        }
    }
}

async fn retry<T, F: Future<Output = kube::Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    let attempt = async || Ok(timeout(ANSWER, call()).await.context("no answer")??);
    for _ in 1..TRIES {
        match attempt().await {
            Ok(answer) => return Ok(answer),
            Err(_) => sleep(RETRY).await,
        }
    }
    attempt().await
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::pending;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_call_without_an_answer_is_repeated_but_not_for_ever() {
        let silent_for = async |silences: u32| {
            let calls = Cell::new(0);
            let call = || async {
                if calls.replace(calls.get() + 1) < silences {
                    pending().await
                }
                Ok(())
            };
            (retry(call).await.is_ok(), calls.get())
        };
        assert_eq!(silent_for(0).await, (true, 1));
        assert_eq!(silent_for(TRIES - 1).await, (true, TRIES));
        assert_eq!(silent_for(99).await, (false, TRIES));
    }
}
