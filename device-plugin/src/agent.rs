//! Asks the agent for what takes a token or privileges, which the plugin lacks.

use std::path::Path;

use anyhow::Result;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use topo_formats::claims::{Answer, Question};

pub async fn ask<T: DeserializeOwned>(socket: &Path, question: &Question) -> Result<T> {
    let mut agent = UnixStream::connect(socket).await?;
    agent.write_all(&serde_json::to_vec(question)?).await?;
    agent.shutdown().await?;
    let mut json = Vec::new();
    agent.read_to_end(&mut json).await?;
    serde_json::from_slice::<Answer<T>>(&json)?.map_err(anyhow::Error::msg)
}
