//! The emulator and what it boots, fetched once into the user's cache.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use topo_rig::{Run, cached};

use crate::apt::Apt;

const SUITES: [&str; 2] = ["trixie", "trixie-backports"];
/// Soft RoCE in Debian 13's own kernel works in the first network namespace only.
const KERNEL: &str = "linux-image-amd64/trixie-backports";
const EMULATOR: [&str; 1] = ["qemu-system-x86"];
const USERLAND: [&str; 10] = [
    "base-files",
    "busybox-static",
    "dash",
    "hwloc-nox",
    "ibverbs-providers",
    "ibverbs-utils",
    "iproute2",
    "kmod",
    "perftest",
    "runc",
];
/// What it takes to mount the root from the host.
const BOOT_MODULES: [&str; 3] = ["virtio_pci", "9pnet_virtio", "9p"];
const INIT: &str = include_str!("init.sh");

pub struct System {
    folder: PathBuf,
}

impl System {
    pub fn fetch() -> Result<Self> {
        let recipe = format!("{:?}", (KERNEL, EMULATOR, USERLAND, BOOT_MODULES, INIT));
        let fill = |folder: &Path| {
            eprintln!("fetching the guest into {}", folder.display());
            let folder = folder.to_owned();
            Self { folder }.install()
        };
        cached("guest", &recipe, fill).map(|folder| Self { folder })
    }

    /// QEMU, without any machine.
    pub fn emulator(&self) -> Command {
        let tree = self.folder.join("qemu");
        let mut qemu = foreign(&tree, "qemu-system-x86_64");
        let modules = tree.join("usr/lib/x86_64-linux-gnu/qemu");
        qemu.env("QEMU_MODULE_DIR", modules);
        for firmware in ["usr/share/qemu", "usr/share/seabios"] {
            qemu.arg("-L").arg(tree.join(firmware));
        }
        qemu
    }

    pub fn kernel(&self) -> PathBuf {
        self.folder.join("vmlinuz")
    }

    pub fn initramfs(&self) -> PathBuf {
        self.folder.join("initramfs")
    }

    pub fn root(&self) -> PathBuf {
        self.folder.join("root")
    }

    fn install(&self) -> Result<()> {
        let apt = Apt::new(&self.folder, &SUITES)?;
        apt.unpack_with_dependencies(&EMULATOR, &self.folder.join("qemu"))?;
        apt.unpack_with_dependencies(&USERLAND, &self.root())?;
        self.complete_root()?;
        let release = self.install_kernel(&apt)?;
        self.write_initramfs(&release)
    }

    /// Adds what the packages' scripts would, and the mount points.
    fn complete_root(&self) -> Result<()> {
        let root = self.root();
        for applet in self.busybox().arg("--list").run()?.lines() {
            let [bin, sbin] = ["usr/bin", "usr/sbin"].map(|folder| root.join(folder).join(applet));
            if bin.symlink_metadata().is_err() && sbin.symlink_metadata().is_err() {
                symlink("busybox", bin)?;
            }
        }
        for folder in ["job", "opt"] {
            fs::create_dir_all(root.join(folder))?;
        }
        Ok(fs::write(
            root.join("etc/passwd"),
            "root:x:0:0::/:/bin/sh\n",
        )?)
    }

    /// Returns the kernel's release.
    fn install_kernel(&self, apt: &Apt) -> Result<String> {
        let is_kernel = |name: &String| name.starts_with("linux-") && name.ends_with("-amd64");
        let image = (apt.dependencies(KERNEL)?.into_iter())
            .find(|name| name.starts_with("linux-image-"))
            .with_context(|| format!("{KERNEL} depends on no kernel"))?;
        let mut packages = apt.dependencies(&image)?;
        packages.retain(is_kernel);
        packages.push(image.clone());
        let root = self.root();
        apt.unpack(&packages, &root)?;

        let release = image.trim_start_matches("linux-image-");
        let places = [
            format!("usr/lib/modules/{release}/vmlinuz"),
            format!("boot/vmlinuz-{release}"),
        ];
        let mut places = places.iter().map(|place| root.join(place));
        let kernel = places.find(|path| path.symlink_metadata().is_ok_and(|it| it.is_file()));
        let kernel = kernel.with_context(|| format!("{image} has no vmlinuz"))?;
        fs::rename(kernel, self.kernel())?;
        let mut depmod = foreign(&root, "depmod");
        depmod.arg("--basedir").arg(&root).arg(release).run()?;
        Ok(release.to_owned())
    }

    fn write_initramfs(&self, release: &str) -> Result<()> {
        let draft = tempfile::tempdir_in(&self.folder)?;
        let draft = draft.path();
        fs::copy(self.busybox().get_program(), draft.join("busybox"))?;
        fs::write(draft.join("init"), INIT)?;
        fs::set_permissions(draft.join("init"), Permissions::from_mode(0o755))?;
        let mut names = vec!["busybox".to_owned(), "init".to_owned()];
        for (position, module) in self.boot_modules(release)?.iter().enumerate() {
            let name = format!("{position:02}.ko");
            let file = File::create(draft.join(&name))?;
            self.busybox().arg("xzcat").arg(module).stdout(file).run()?;
            names.push(name);
        }
        let mut cpio = self.busybox();
        cpio.current_dir(draft).args(["cpio", "-o", "-H", "newc"]);
        cpio.stdout(File::create(self.initramfs())?);
        cpio.run_with_input(&(names.join("\n") + "\n")).map(drop)
    }

    /// The modules' files, in the order in which to load them.
    fn boot_modules(&self, release: &str) -> Result<Vec<String>> {
        let mut modprobe = foreign(&self.root(), "modprobe");
        modprobe.arg("--dirname").arg(self.root());
        modprobe.args(["--set-version", release, "--show-depends", "--all"]);
        let steps = modprobe.args(BOOT_MODULES).run()?;
        let mut seen = HashSet::new();
        let files = steps.lines().filter_map(|it| it.strip_prefix("insmod "));
        let files = files.map(str::trim).filter(|file| seen.insert(*file));
        Ok(files.map(str::to_owned).collect())
    }

    fn busybox(&self) -> Command {
        Command::new(self.root().join("usr/bin/busybox"))
    }
}

/// A program of an unpacked tree, run with that tree's C library.
fn foreign(tree: &Path, program: &str) -> Command {
    let libraries = tree.join("usr/lib/x86_64-linux-gnu");
    let file = match program {
        "depmod" | "modprobe" => "kmod",
        other => other,
    };
    let mut loader = Command::new(libraries.join("ld-linux-x86-64.so.2"));
    loader.arg("--library-path").arg(libraries);
    loader.args(["--argv0", program]);
    loader.arg(tree.join("usr/bin").join(file));
    loader
}
