//! Fills in a device entry from the catalogue part that it names.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use serde_yaml::Value;

static CATALOGUE: LazyLock<Value> = LazyLock::new(|| {
    serde_yaml::from_str(include_str!("parts.yaml")).expect("parts.yaml is valid YAML")
});

/// Expands each entry of a description's `devices`.
pub fn expand_devices(description: &mut Value) -> Result<()> {
    let devices = description
        .get_mut("devices")
        .and_then(Value::as_sequence_mut);
    for entry in devices.into_iter().flatten() {
        *entry = expand(std::mem::take(entry))?;
    }
    Ok(())
}

/// Lays an entry over its `part`, which may build on another part in turn.
pub fn expand(mut entry: Value) -> Result<Value> {
    let Some(name) = entry
        .as_mapping_mut()
        .and_then(|fields| fields.remove("part"))
    else {
        return Ok(entry);
    };
    let name = name.as_str().context("a part is given by its name")?;
    let part = CATALOGUE
        .get(name)
        .with_context(|| format!("no part is named {name}"))?;
    let mut expanded = expand(part.clone())?;
    overlay(&mut expanded, entry);
    Ok(expanded)
}

/// Merges maps by key and lists by position, so that an entry can change one field of one port.
fn overlay(base: &mut Value, changes: Value) {
    match (base, changes) {
        (Value::Mapping(base), Value::Mapping(changes)) => {
            for (key, change) in changes {
                overlay(base.entry(key).or_insert(Value::Null), change);
            }
        }
        (Value::Sequence(base), Value::Sequence(changes)) => {
            base.resize(changes.len(), base.last().cloned().unwrap_or_default());
            for (item, change) in base.iter_mut().zip(changes) {
                overlay(item, change);
            }
        }
        (base, change) => *base = change,
    }
}
