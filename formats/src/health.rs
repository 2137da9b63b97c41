//! The settings for health, as the chart's values spell them.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;
use topo_topology::health::{NicDown, Rules};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HealthValues {
    ignored_xids: Option<BTreeSet<u32>>,
    nic_down: NicDown,
    nic_down_grace: Option<Time>,
    port_wait: Option<Time>,
    settle_time: Option<Time>,
    quiet_period: Option<Time>,
    driver_timeout: Option<Time>,
    lasting_after: Option<Time>,
    repeat_limit: Option<u32>,
}

impl From<HealthValues> for Rules {
    fn from(values: HealthValues) -> Self {
        let usual = Self::default();
        let or = |time: Option<Time>, usual| time.map_or(usual, |Time(time)| time);
        Self {
            ignored_xids: values.ignored_xids.unwrap_or(usual.ignored_xids),
            nic_down: values.nic_down,
            nic_down_grace: or(values.nic_down_grace, usual.nic_down_grace),
            port_wait: or(values.port_wait, usual.port_wait),
            settle_time: or(values.settle_time, usual.settle_time),
            quiet_period: or(values.quiet_period, usual.quiet_period),
            driver_timeout: or(values.driver_timeout, usual.driver_timeout),
            lasting_after: or(values.lasting_after, usual.lasting_after),
            repeat_limit: values.repeat_limit.unwrap_or(usual.repeat_limit),
        }
    }
}

/// A time as the chart's values spell it.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct Time(pub Duration);

impl TryFrom<String> for Time {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let in_unit = |(unit, seconds): (char, u64)| {
            let count: u32 = text.strip_suffix(unit)?.parse().ok()?;
            Some(Self(Duration::from_secs(u64::from(count) * seconds)))
        };
        let time = [('s', 1), ('m', 60), ('h', 3600)]
            .into_iter()
            .find_map(in_unit);
        time.ok_or_else(|| format!("{text:?} is not a time such as 30s, 5m or 1h"))
    }
}
