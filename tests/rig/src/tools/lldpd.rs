//! Debian's lldpd, which plays a switch.

use std::path::Path;
use std::process::{Child, Stdio};

use anyhow::Result;

use super::packages::{Package, Source};
use super::{Tools, cached};
use crate::Host;

const PACKAGE: Package = Package {
    source: Source::Debian { suite: "bookworm" },
    path: "pool/main/l/lldpd/lldpd_1.0.16-1+deb12u1_amd64.deb",
    sha256: "936f2f3a61e3e636dec4401a5d2115a446fb1bdb74e36a591385c948c357aec3",
    programs: &["usr/sbin/lldpd", "usr/sbin/lldpcli"],
};

/// It wants an account and a folder of its own, which it gets in a mount namespace.
const SCRIPT: &str = r#"
mount -t tmpfs run /run
echo _lldpd:x:65000:65000::/:/bin/false >/run/passwd
echo _lldpd:x:65000: >/run/group
mount --bind /run/passwd /etc/passwd
mount --bind /run/group /etc/group
printf 'configure %s\n' "system hostname $2" "system chassisid id-$2" 'lldp tx-interval 1' >/run/lldpd.conf
exec "$1/lldpd" -d -L "$1/lldpcli" -O /run/lldpd.conf -I "$2-*"
"#;

impl Host {
    /// Starts a switch of this name, whose ports are the host's interfaces `NAME-*`. It ends with the host.
    pub fn start_lldpd(&self, name: &str) -> Result<Child> {
        let install = |prefix: &Path| Tools::at(prefix.to_owned()).install_all(&[&PACKAGE]);
        let tools = cached("lldpd", &format!("{PACKAGE:?}"), install).map(Tools::at)?;
        let mut lldpd = self.command("unshare");
        lldpd
            .args(["--mount", "sh", "-ec", SCRIPT, "sh"])
            .arg(tools.bin())
            .arg(name);
        Ok(lldpd
            .env("LD_LIBRARY_PATH", tools.lib())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?)
    }
}
