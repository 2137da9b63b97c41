//! Ends pods through the Eviction API.

use kube::api::PostParams;
use kube::{Client, Config};
use serde_json::{Value, json};

use super::gates::pods;
use crate::records::Key;

pub struct Evictor(pub(super) Client);

impl Evictor {
    /// A disruption budget refuses with the code of an overloaded server, on which a client would try for minutes.
    pub fn new(mut config: Config) -> kube::Result<Self> {
        config.default_retry = false;
        config.try_into().map(Self)
    }

    /// A pod that is gone, or is another of the same name, counts as evicted.
    pub async fn evict(&self, key: &Key, uid: &str, is_trial: bool) -> kube::Result<()> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": *key.name},
            "deleteOptions": {"preconditions": {"uid": uid}},
        });
        let params = PostParams {
            dry_run: is_trial,
            ..PostParams::default()
        };
        let api = pods(&self.0, &key.namespace);
        match api
            .create_subresource::<_, Value>("eviction", &key.name, &params, &eviction)
            .await
        {
            Err(kube::Error::Api(status))
                if status.code == 404 || status.code == 409 && status.message.contains("UID") =>
            {
                Ok(())
            }
            Err(kube::Error::Api(status))
                if status.code == 429 && status.message.contains("disruption budget") =>
            {
                Err(kube::Error::Api(Box::new(status.with_code(403))))
            }
            answer => answer.map(drop),
        }
    }
}
