//! Whether new pods may have a pair, judged over time.
//!
//! A [`Ledger`] follows each GPU and NIC from the machine and its [`HealthSignals`], and then judges the
//! pairs by the [`Rules`] and the [`MaintenanceHolds`]. A fault that lasts calls for a [`Remedy`].

mod degradation;
mod fault;
mod findings;
mod gpu;
mod history;
mod holds;
mod judgement;
mod ledger;
mod link;
mod marks;
mod port_wait;
mod record;
mod remedy;
mod rules;
mod signals;
mod withholding;

pub(crate) use fault::Fault;
pub use history::{DeviceHealth, Episode};
pub use holds::{MaintenanceHolds, UpgradeEviction};
pub use judgement::Change;
pub use ledger::{Ledger, Now};
pub use remedy::Remedy;
pub use rules::{NicDown, Rules};
pub use signals::{HealthSignals, LinkCounter, Nvml, RasCounts, RecoveryAction, Vitals};
pub use withholding::{
    REASON_ANNOTATION, RELEASE_ANNOTATION, Releases, WITHHOLD_ANNOTATION, Withholding,
};
