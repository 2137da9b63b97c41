//! Does for the device plugin what takes a token or privileges.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use kube::Client;
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use topo_formats::claims::{Answer, Question};
use tracing::warn;

use crate::api_server::{API_TIMEOUT, claimed_gpus, claimed_pairs, reservations};
use crate::network::NicMover;

pub async fn serve(client: Client, node: &str, mover: Arc<NicMover>, socket: &Path) -> Result<()> {
    // A container that restarts finds its last one.
    let _ = std::fs::remove_file(socket);
    let listener = UnixListener::bind(socket).with_context(|| socket.display().to_string())?;
    loop {
        let answered = answer(
            listener.accept().await?.0,
            client.clone(),
            node.to_owned(),
            mover.clone(),
        );
        tokio::spawn(async {
            answered
                .await
                .inspect_err(|error| warn!("cannot answer the device plugin: {error:#}"))
        });
    }
}

async fn answer(
    mut stream: UnixStream,
    client: Client,
    node: String,
    mover: Arc<NicMover>,
) -> Result<()> {
    let mut json = Vec::new();
    stream.read_to_end(&mut json).await?;
    let answer = match serde_json::from_slice(&json)? {
        Question::Pairs(query) => encode(claimed_pairs(client, &node, &query)).await?,
        Question::Gpus(claim) => encode(claimed_gpus(client, &node, &claim)).await?,
        Question::Reservations => encode(reservations(client, &node)).await?,
        Question::MoveNics(loans) => serde_json::to_vec(&Answer::Ok(
            spawn_blocking(move || mover.arrange(&loans)).await?,
        ))?,
    };
    Ok(stream.write_all(&answer).await?)
}

async fn encode<T: Serialize>(read: impl Future<Output = Result<T>>) -> Result<Vec<u8>> {
    let outcome = timeout(API_TIMEOUT, read).await;
    let outcome = outcome.context("the API server does not answer").flatten();
    let answer: Answer<T> = outcome.map_err(|error| error.to_string());
    Ok(serde_json::to_vec(&answer)?)
}
