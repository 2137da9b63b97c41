//! The far end of a cable.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Of each of a neighbour's texts, in characters.
const MAX_TEXT: usize = 64;

/// The switch port that a NIC is cabled to.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Neighbor {
    /// The switch's GUID on InfiniBand, and its LLDP chassis ID on Ethernet.
    pub switch: String,
    /// The switch's name, if it has one of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The port's name or number.
    pub port: String,
    /// Where the NIC has several cables: the bond's member, or the number of the NIC's port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
    /// That member has lost its link, whatever the bond's state.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub down: bool,
}

impl Neighbor {
    pub(super) fn infiniband(guid: u64, description: &[u8], port: u32) -> Self {
        let description = text(description).unwrap_or_default();
        // A managed switch says `MF0;NAME:MODEL/U1`, and all unmanaged ones say the same.
        let name = match description.strip_prefix("MF0;") {
            Some(rest) => rest.split(':').next().unwrap_or(rest),
            None if description.ends_with("Mellanox Technologies") => "",
            None => &description,
        };
        Self {
            switch: format!("{guid:#018x}"),
            name: text(name.as_bytes()),
            port: port.to_string(),
            link: None,
            down: false,
        }
    }

    /// The switch's name, or else its ID.
    pub fn switch_name(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.switch)
    }
}

impl fmt::Display for Neighbor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.switch_name(), self.port)
    }
}

/// Anybody on the link may have written it, so only plain ASCII stays. A backtick would begin a command in a fix.
pub(super) fn text(bytes: &[u8]) -> Option<String> {
    let plain = |&byte: &u8| match byte {
        b' '..=b'~' if byte != b'`' => char::from(byte),
        _ => '?',
    };
    let bytes = bytes.split(|&byte| byte == 0).next()?.trim_ascii();
    (!bytes.is_empty()).then(|| bytes.iter().take(MAX_TEXT).map(plain).collect())
}
