//! Each check, tripped and not.

use std::fs;

use tempfile::TempDir;
use topo_sim::{Description, Device, corpus};
use topo_topology::checks::{self, Checkup};
use topo_topology::read::{self, Known, NvmlGpu};
use topo_topology::{Finding, Severity, join};

use crate::machines::{named, paired, read_file, read_root, render};

const GPU: &str = "03:00.0";
const NIC: &str = "04:00.0";
const CPU: &str = "sys/devices/system/cpu/cpu0";

/// A tuned machine of two sockets, with a GPU, its NIC and a drive on one switch.
fn server(model: &str, layout: &str) -> Description {
    Description::parse(&format!(
        "product: Server
processors: {{model: {model}, sockets: 2, coresPerSocket: 8, coresPerL3: 1, gibPerNode: 128, {layout}}}
devices:
  - {{part: h100-sxm, numa: 0, path: '00:01.0/01:00.0/02:00.0/03:00.0'}}
  - {{part: connectx7-roce, numa: 0, path: '00:01.0/01:00.0/02:01.0/04:00.0'}}
  - {{part: nvme, numa: 0, path: '00:01.0/01:00.0/02:02.0/05:00.0'}}
  - {{part: i350, numa: 0, path: '00:01.0/01:00.0/02:03.0/06:00.0'}}"
    ))
    .unwrap()
}

fn genoa() -> Description {
    server("AMD EPYC 9554", "")
}

struct Host(TempDir);

impl Host {
    fn of(description: &Description) -> Self {
        Self(render(description, 0))
    }

    fn with(change: impl FnOnce(&mut Description)) -> Self {
        let mut description = genoa();
        change(&mut description);
        Self::of(&description)
    }

    /// `03:00.0/FILE` is a device's file.
    fn path(&self, path: &str) -> std::path::PathBuf {
        let device = if path.as_bytes()[2] == b':' {
            "sys/bus/pci/devices/0000:"
        } else {
            ""
        };
        self.0.path().join(format!("{device}{path}"))
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
        self
    }

    fn edit(&self, path: &str, change: impl FnOnce(&mut Vec<u8>)) -> &Self {
        let mut content = fs::read(self.path(path)).unwrap();
        change(&mut content);
        self.write(path, content)
    }

    fn remove(&self, path: &str) -> &Self {
        let path = self.path(path);
        fs::remove_file(&path)
            .or_else(|_| fs::remove_dir_all(&path))
            .unwrap();
        self
    }

    fn checkup(&self) -> Checkup {
        let topology = paired(read_root(self.0.path()));
        let checkup = checks::examine(&topology);
        assert!(
            checkup
                .findings
                .iter()
                .all(|finding| topology.machine.findings.contains(finding))
        );
        checkup
    }

    /// Each finding's code and subject, and then each unknown check with a question mark.
    fn summary(&self) -> String {
        let checkup = self.checkup();
        let findings = checkup.findings.iter().map(|finding| {
            format!(
                "{} {}",
                finding.code,
                finding.subject.trim_start_matches("0000:")
            )
        });
        join(
            findings.chain(
                checkup
                    .unknown
                    .iter()
                    .map(|check| format!("{}?", check.code)),
            ),
            ", ",
        )
    }

    #[track_caller]
    fn gives(&self, summary: &str) -> &Self {
        assert_eq!(self.summary(), summary);
        self
    }

    #[track_caller]
    fn says(&self, parts: &[&str]) -> Severity {
        let Finding {
            message,
            fix,
            severity,
            ..
        } = self.checkup().findings.remove(0);
        let text = format!("{message} {}", fix.unwrap());
        assert!(parts.iter().all(|part| text.contains(part)), "{text}");
        severity
    }
}

/// `gpu_metrics` 1.7 with these states of the xGMI links.
fn metrics(states: [u16; 8]) -> Vec<u8> {
    [
        &[24, 1, 1, 7][..],
        &[0; 260],
        &states.map(u16::to_le_bytes).concat(),
    ]
    .concat()
}

fn mi300x() -> Host {
    let host = Host::of(&named("mi300x"));
    for gpu in read_root(host.0.path()).gpus {
        host.write(
            &format!("sys/bus/pci/devices/{}/gpu_metrics", gpu.address),
            metrics([u16::MAX, 1, 1, 1, 1, 1, 1, 1]),
        );
    }
    host
}

fn bridge<'a>(description: &'a mut Description, address: &str) -> &'a mut topo_sim::Bridge {
    description
        .bridges
        .entry(address.parse().unwrap())
        .or_default()
}

fn link<'a>(description: &'a mut Description, device: &str) -> &'a mut topo_sim::Link {
    description
        .device_mut(device)
        .unwrap()
        .link
        .as_mut()
        .unwrap()
}

#[test]
fn a_tuned_machine_is_quiet() {
    Host::of(&genoa()).gives("");
    for name in Description::names().unwrap() {
        let findings = Host::of(&named(&name)).checkup().findings;
        assert!(
            findings
                .iter()
                .all(|finding| finding.severity == Severity::Info),
            "{name}: {findings:?}"
        );
    }
}

#[test]
fn acs_counts_only_with_redirecting_bits_and_on_the_way() {
    let with = |port, control| Host::with(|it| bridge(it, port).acs_control = control);
    for control in [0x04, 0x08, 0x20, 0x1d] {
        with("02:00.0", control).gives("AcsRedirect 02:00.0");
    }
    with("02:01.0", 0x1d).says(&[
        "0x001d",
        "GPU 0 and mlx5_0",
        "setpci -s 0000:02:01.0 ECAP_ACS+0x6.w=0000:002c",
        "`pci=disable_acs_redir=pci:1000:c030`",
        "virtual machines",
    ]);
    with("02:02.0", 0x1d)
        .gives("AcsRedirect 02:02.0")
        .says(&["GPU 0 and nvme0"]);
    with("02:00.0", 0x53).gives("");
    with("00:01.0", 0x1d).gives("");
    with("02:03.0", 0x1d).gives("");
    with("02:00.0", 0x1d)
        .edit("02:00.0/config", |space| space.truncate(64))
        .gives("AcsRedirect?");
}

#[test]
fn acs_is_found_at_the_end_of_a_long_list() {
    let host = Host::with(|it| bridge(it, "02:00.0").acs_control = 0x1d);
    host.edit("02:00.0/config", |space| {
        space.copy_within(0x100..0x108, 0xf24);
        space[0x100..0x104].copy_from_slice(&0xf241_0003u32.to_le_bytes());
    });
    host.gives("AcsRedirect 02:00.0");
}

#[test]
fn acs_between_two_gpus_counts() {
    let host = Host::with(|it| {
        it.devices.retain(|device| device.gpu.is_some());
        it.devices.push(
            Device::parse("{part: h100-sxm, numa: 0, path: '00:01.0/01:00.0/02:01.0/04:00.0'}")
                .unwrap(),
        );
        bridge(it, "02:01.0").acs_control = 0x1d;
    });
    host.gives("AcsRedirect 02:01.0, GpuLinksMissing?")
        .says(&["GPU 0 and GPU 1"]);
}

#[test]
fn the_iommu_should_pass_through_except_on_grace() {
    let kind = &format!("{NIC}/iommu_group/type");
    let host = Host::of(&genoa());
    host.write(kind, "DMA-FQ\n")
        .gives("IommuTranslating node")
        .says(&["mlx5_0", "iommu=pt"]);
    host.remove(&format!("{NIC}/iommu_group")).gives("");
    host.remove("sys/kernel/iommu_groups")
        .gives("IommuTranslating?");
    Host::of(&server("NVIDIA Grace", ""))
        .write(kind, "DMA\n")
        .gives("");
}

#[test]
fn gpu_direct_needs_peer_memory_or_dma_buf() {
    let (banner, closed) = (
        "proc/driver/nvidia/version",
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module",
    );
    Host::of(&genoa()).write(banner, closed).gives("");
    let host = Host::of(&genoa());
    host.remove("sys/module/nvidia_peermem").gives("");
    host.write("proc/sys/kernel/osrelease", "5.4.0-1")
        .gives("GpuDirectUnsupported nvidia");
    host.write("proc/sys/kernel/osrelease", "4.18.0-553.el8_10")
        .gives("GpuDirectUnsupported?");
    host.write(banner, closed)
        .says(&["modprobe nvidia-peermem"]);

    let host = Host::of(&named("two-cpus"));
    let finds = || host.summary().contains("GpuDirectUnsupported amdgpu");
    host.remove("sys/module/amdgpu/version");
    assert!(!finds());
    host.write(
        "boot/config-6.8.0-60-generic",
        "CONFIG_PCI_P2PDMA=y\n# CONFIG_DMABUF_MOVE_NOTIFY is not set\n",
    );
    assert!(finds());
    host.write("sys/kernel/mm/memory_peers/amdkfd/version", "1.0");
    assert!(!finds());
}

#[test]
fn gpu_direct_storage_wants_a_drive_under_the_switch() {
    let with = |is_loaded, place: &str| {
        Host::with(|it| {
            it.gpu_direct_storage = is_loaded;
            *it.device_mut("05:00.0").unwrap() =
                Device::parse(&format!("{{part: nvme, {place}}}")).unwrap();
        })
    };
    with(true, "numa: 0, path: '00:01.0/01:00.0/02:02.0/05:00.0'").gives("");
    with(false, "numa: 1, path: '80:01.0/81:00.0'").gives("");
    assert_eq!(
        with(true, "numa: 1, path: '80:01.0/81:00.0'")
            .gives("DriveFar 03:00.0")
            .says(&["SYS"]),
        Severity::Warning
    );
    assert_eq!(
        with(true, "numa: 0, path: '40:01.0/41:00.0'").says(&["NODE"]),
        Severity::Info
    );
}

#[test]
fn a_link_is_slow_when_both_ends_can_do_more() {
    Host::with(|it| link(it, NIC).current_width = Some(8))
        .gives("PcieLinkSlow 04:00.0")
        .says(&[
            "from 0000:02:01.0 to mlx5_0 runs at Gen5 x8",
            "Gen5 x16",
            "50%",
        ]);
    Host::with(|it| link(it, GPU).current_width = Some(4)).gives("PcieLinkSlow 03:00.0");
    let host = Host::of(&genoa());
    host.write("01:00.0/current_link_speed", "16.0 GT/s PCIe")
        .gives("PcieLinkSlow 01:00.0")
        .says(&["the switch above GPU 0 runs at Gen4 x16"]);
    // An idle GPU, and a newer card in an older slot.
    Host::with(|it| link(it, GPU).current_speed = Some(2.5)).gives("PcieLinkSlow?");
    Host::with(|it| bridge(it, "02:00.0").link = Some(topo_sim::Link::new(16.0, 16))).gives("");
    Host::of(&genoa())
        .write("02:01.0/max_link_width", "0")
        .gives("PcieLinkSlow?");
}

#[test]
fn an_amd_gpu_is_slow_only_under_load() {
    let host = mi300x();
    for end in ["02:00.0", "03:00.0", "04:00.0", "05:00.0"] {
        host.write(&format!("{end}/current_link_speed"), "2.5 GT/s PCIe");
    }
    host.write("05:00.0/gpu_busy_percent", "0")
        .gives("SmtOn node, PcieLinkSlow?");
    let mut idle = read_root(host.0.path());
    host.write("05:00.0/gpu_busy_percent", "98")
        .gives("PcieLinkSlow 03:00.0, PcieLinkSlow 05:00.0, SmtOn node");
    let busy = read_root(host.0.path());
    idle.platform
        .as_mut()
        .unwrap()
        .remember(busy.platform.as_ref().unwrap());
    assert_eq!(idle, busy);
}

#[test]
fn a_slot_or_uplink_must_carry_the_nics_that_cross_it() {
    let gen4 = Some(topo_sim::Link::new(16.0, 16));
    let slot = Host::with(|it| bridge(it, "02:01.0").link = gen4);
    assert_eq!(
        slot.gives("PcieTooNarrow 04:00.0")
            .says(&["252 Gb/s (Gen4 x16)", "400 of mlx5_0"]),
        Severity::Warning
    );
    let above_both = Host::with(|it| bridge(it, "00:01.0").link = gen4);
    assert_eq!(
        above_both
            .gives("PcieTooNarrow 01:00.0")
            .says(&["host memory"]),
        Severity::Info
    );

    let two_nics = |gpu_path: &str| {
        Host::with(|it| {
            it.device_mut(GPU).unwrap().path = gpu_path.parse().unwrap();
            *it.device_mut("06:00.0").unwrap() = Device::parse(
                "{part: connectx7-roce, numa: 0, path: '00:01.0/01:00.0/02:03.0/06:00.0'}",
            )
            .unwrap();
        })
    };
    two_nics("00:01.0/01:00.0/02:00.0/03:00.0").gives("");
    two_nics("00:02.0/03:00.0")
        .gives("PcieTooNarrow 01:00.0")
        .says(&["400 of mlx5_0 and 400 of mlx5_1"]);
}

#[test]
fn pcie_errors_count_by_their_kind() {
    let host = Host::of(&genoa());
    host.write(
        "02:01.0/aer_dev_correctable",
        "BadTLP 99\nTOTAL_ERR_COR 99\n",
    )
    .gives("");
    host.write(
        "02:01.0/aer_dev_correctable",
        "BadTLP 4711\nTOTAL_ERR_COR 4711\n",
    )
    .gives("PcieErrors 02:01.0")
    .says(&["1000 or more correctable"]);
    assert_eq!(
        host.write("02:01.0/aer_dev_nonfatal", "TOTAL_ERR_NONFATAL 2")
            .says(&["uncorrectable"]),
        Severity::Warning
    );
    assert_eq!(
        host.write("02:01.0/aer_dev_fatal", "TOTAL_ERR_FATAL 1")
            .says(&["fatal"]),
        Severity::Error
    );
    host.remove("02:01.0/aer_dev_correctable")
        .gives("")
        .remove("04:00.0/aer_dev_correctable")
        .gives("PcieErrors?");
}

#[test]
fn roce_needs_an_address_in_any_slot() {
    let port = format!("{NIC}/infiniband/mlx5_0/ports/1");
    let host = Host::of(&genoa());
    host.remove(&format!("{port}/gids/3"))
        .gives("RoceNoAddress 04:00.0");
    host.write(
        &format!("{port}/gids/7"),
        "fd00:0000:0000:0000:0000:0000:0000:0007",
    )
    .gives("");
    host.remove(&format!("{port}/gids/7"))
        .remove(&format!("{port}/gid_attrs"))
        .gives("RoceNoAddress?");
    host.write(&format!("{port}/link_layer"), "InfiniBand")
        .gives("");
}

#[test]
fn nvlinks_are_counted_against_the_design_and_against_twins() {
    let short = |machine: &str, links: &dyn Fn(usize) -> usize| {
        let root = render(&named(machine), 0);
        let nvml = read_root(root.path())
            .gpus
            .into_iter()
            .enumerate()
            .map(|(index, gpu)| NvmlGpu {
                address: gpu.address,
                memory_bytes: Some(1 << 30),
                nvlinks: vec![None; links(index)],
                ..NvmlGpu::default()
            });
        let machine = read::host(
            root.path(),
            &Known {
                nvml: nvml.collect(),
                ..Known::default()
            },
        )
        .unwrap();
        let checkup = checks::examine(&paired(machine));
        assert_eq!(checkup.unknown, []);
        Vec::from_iter(
            checkup
                .findings
                .iter()
                .map(|finding| finding.message.split('.').next().unwrap().to_owned()),
        )
    };
    assert_eq!(short("hgx-h100", &|_| 18), [""; 0]);
    assert_eq!(
        short("hgx-h100", &|index| if index == 3 { 17 } else { 18 }),
        ["GPU 3 has 17 of 18 NVLinks"]
    );
    assert_eq!(short("hgx-h100", &|_| 0).len(), 8);
    assert_eq!(short("pcie-4gpu-2nic", &|_| 0), [""; 0]);
    assert_eq!(
        short("pcie-4gpu-2nic", &|index| if index == 0 { 2 } else { 4 }),
        ["GPU 0 has 2 of 4 NVLinks"]
    );
    Host::of(&named("hgx-h100")).gives("GpuLinksMissing?");
}

#[test]
fn xgmi_links_are_missing_from_the_topology_or_down_in_the_metrics() {
    let mut apart = named("mi300x");
    apart.gpu_mut("05:00.0").unwrap().hive = Some(1);
    Host::of(&apart).says(&["GPU 0 has 0 of 7 xGMI links"]);

    Host::of(&named("mi300x")).gives("SmtOn node, GpuLinksMissing?");
    let host = mi300x();
    host.gives("SmtOn node");
    host.write(
        "2b:00.0/gpu_metrics",
        metrics([u16::MAX, 1, 1, 0, 1, 1, 1, 1]),
    )
    .says(&["GPU 1 has 6 of 7"]);
}

#[test]
fn relaxed_ordering_is_the_nics_own_bit() {
    let (config, host) = (&format!("{NIC}/config"), Host::of(&genoa()));
    host.edit(config, |space| space[0x48] &= !0x10)
        .gives("RelaxedOrderingOff 04:00.0");
    host.says(&[
        "setpci -s 0000:04:00.0 CAP_EXP+0x8.w=0010:0010",
        "PCI_WR_ORDERING=1",
        "UCX_IB_PCI_RELAXED_ORDERING",
    ]);
    host.edit(config, |space| space[0x48..0x4a].fill(0))
        .gives("RelaxedOrderingOff?");
    host.edit(config, |space| space.truncate(64))
        .gives("RelaxedOrderingOff?");
}

#[test]
fn nps_must_leave_enough_channels_for_the_nic() {
    let trips = |model: &str, nps: u32, gbps: f64| {
        let mut machine = server(
            &format!("AMD EPYC {model}"),
            &format!("numaPerSocket: {nps}"),
        );
        machine.nic_mut(NIC).unwrap().ports[0].gbps = gbps;
        Host::of(&machine).summary().contains("NpsTooHigh node")
    };
    assert_eq!(
        [1, 2, 4].map(|nps| trips("7742", nps, 200.0)),
        [false, false, true]
    );
    assert!(!trips("7742", 4, 100.0));
    assert_eq!([2, 4].map(|nps| trips("9554", nps, 400.0)), [false, true]);
    assert!(!trips("9555", 4, 400.0));
    if let Some(path) = corpus("nccl/rccl-rome-nps4.xml") {
        let findings = paired(read_file(&path)).machine.findings;
        let finding = findings
            .iter()
            .find(|finding| finding.code == "NpsTooHigh")
            .unwrap();
        assert!(finding.fix.as_ref().unwrap().contains("NPS1 or NPS2"));
    }
}

#[test]
fn l3_as_numa_is_told_from_nps() {
    let mut machine = server("AMD EPYC 9554", "numaPerSocket: 8");
    assert!(
        Host::of(&machine)
            .summary()
            .contains("L3AsNuma node, NpsTooHigh?")
    );
    let distances = machine
        .processors
        .numa_nodes
        .iter_mut()
        .flat_map(|node| &mut node.distances);
    distances
        .filter(|distance| **distance == 12)
        .for_each(|distance| *distance = 11);
    Host::of(&machine).gives("L3AsNuma node");
    Host::of(&server("AMD EPYC 9554", "numaPerSocket: 2")).gives("");
}

#[test]
fn smt_is_noted_on_epyc_alone() {
    assert_eq!(
        Host::of(&server("AMD EPYC 9554", "threadsPerCore: 2"))
            .gives("SmtOn node")
            .says(&["SMT"]),
        Severity::Info
    );
    Host::of(&server("Intel Xeon", "threadsPerCore: 2")).gives("");
}

#[test]
fn x2apic_matters_from_256_cpus() {
    let without = "model name: AMD EPYC 9554\nflags: fpu\n";
    Host::of(&genoa()).write("proc/cpuinfo", without).gives("");
    let host = mi300x();
    host.write("sys/devices/system/cpu/online", "0-254")
        .gives("X2apicOff node, SmtOn node");
    host.write("sys/devices/system/cpu/online", "0-255")
        .gives("SmtOn node");
    host.write("proc/cpuinfo", without)
        .gives("X2apicOff node, SmtOn node");
}

#[test]
fn memory_fills_every_channel_and_node_alike() {
    let (table, host) = ("sys/firmware/dmi/tables/DMI", Host::of(&genoa()));
    host.edit(table, |table| table[0x0d] = 0)
        .gives("MemoryChannelsUneven node")
        .says(&["23 memory modules for 24 channels"]);
    host.remove(table).gives("MemoryChannelsUneven?");

    let with = |gib: u64| Host::with(|it| it.processors.numa_nodes[1].memory_mib = gib << 10);
    with(125).gives("");
    with(96)
        .gives("MemoryUneven node")
        .says(&["NUMA node 1 has 96 GiB, and node 0 has 128"]);
    with(0).gives("MemoryUneven node");
}

#[test]
fn encryption_is_told_by_the_flag_of_a_recent_kernel() {
    let host = Host::of(&genoa());
    host.write(
        "proc/cpuinfo",
        "model name: AMD EPYC 9554\nflags: smep sme\n",
    )
    .gives("MemoryEncrypted node");
    host.write("proc/sys/kernel/osrelease", "5.15.0")
        .gives("MemoryEncrypted?");
    host.write("proc/cmdline", "ro mem_encrypt=on")
        .gives("MemoryEncrypted node");
    host.write("proc/cmdline", "mem_encrypt=on mem_encrypt=off")
        .gives("");
}

#[test]
fn the_kernels_settings_for_power_and_pages() {
    let governor = "sys/devices/system/cpu/cpu9/cpufreq/scaling_governor";
    Host::of(&genoa())
        .write(governor, "schedutil")
        .gives("GovernorSlow node")
        .says(&["schedutil", "cpupower"]);
    let c2 = &format!("{CPU}/cpuidle/state2/disable");
    Host::of(&genoa())
        .write(c2, "0")
        .gives("DeepCStates node")
        .says(&["800 µs"]);
    Host::of(&server("Intel Xeon", "")).write(c2, "0").gives("");
    let host = Host::of(&genoa());
    host.write("proc/sys/kernel/numa_balancing", "1")
        .gives("NumaBalancingOn node");
    host.write("proc/sys/kernel/numa_balancing", "2").gives("");
}

#[test]
fn interrupts_are_far_only_while_near_cpus_are_left() {
    let spread = |cpus: &[u32]| {
        let host = Host::of(&genoa());
        host.remove(&format!("{NIC}/msi_irqs"));
        for (interrupt, cpu) in (900..).zip(cpus) {
            host.write(&format!("{NIC}/msi_irqs/{interrupt}"), "msix");
            host.write(
                &format!("proc/irq/{interrupt}/smp_affinity_list"),
                cpu.to_string(),
            );
        }
        host
    };
    spread(&[0, 8, 9, 10])
        .gives("NicInterruptsFar 04:00.0")
        .says(&["node 1 serves", "echo 0-7 > /proc/irq/$n/"]);
    spread(&Vec::from_iter((0..16).chain(8..16))).gives("");
    spread(&[]).gives("NicInterruptsFar?");
}

#[test]
fn the_checklist_follows_the_generation_and_never_passes() {
    let names = |model| {
        let bios = Host::of(&server(model, "")).checkup().bios;
        bios.map(|bios| join(bios.settings.iter().map(|setting| setting.name), ", "))
    };
    let shared = "Determinism, APBDIS, DF C-states, cTDP and package power limit, TSME";
    assert_eq!(
        names("AMD EPYC 7V12"),
        Some(format!("Preferred I/O, {shared}"))
    );
    assert_eq!(names("AMD EPYC 9554").as_deref(), Some(shared));
    assert_eq!(names("Intel Xeon"), None);
}

#[test]
fn a_virtual_machine_raises_no_alarm_over_its_hypervisors_figures() {
    let host = Host::with(|it| {
        bridge(it, "02:00.0").acs_control = 0x1d;
        link(it, NIC).current_width = Some(1);
    });
    let checkup = host
        .write(
            "proc/cpuinfo",
            "model name: AMD EPYC 9554\nflags: hypervisor\n",
        )
        .checkup();
    assert_eq!((checkup.findings, checkup.bios), (Vec::new(), None));
    assert!(
        checkup
            .unknown
            .iter()
            .any(|check| check.code == "AcsRedirect" && check.reason.contains("virtual machine"))
    );
}

#[test]
fn a_machine_without_gpus_has_its_nics_checked() {
    Host::of(&named("cpu-only"))
        .write("proc/sys/kernel/numa_balancing", "1")
        .gives("");
    let host = Host::with(|it| drop(it.remove(GPU)));
    host.gives("")
        .write(&format!("{NIC}/infiniband/mlx5_0/ports/1/state"), "1: DOWN")
        .gives("NicDown 04:00.0");
}

#[test]
fn on_arm_acs_is_left_open_and_the_firmware_tells_of_a_hypervisor() {
    let mut grace = server("NVIDIA Grace", "");
    bridge(&mut grace, "02:00.0").acs_control = 0x1d;
    let host = Host::of(&grace);
    host.gives("AcsRedirect?");
    host.write("sys/class/dmi/id/sys_vendor", "Amazon EC2");
    let is_virtual = |product| {
        read_root(
            host.write("sys/class/dmi/id/product_name", product)
                .0
                .path(),
        )
        .platform
        .unwrap()
        .virtual_machine
    };
    assert_eq!(["g5g.16xlarge", "g5g.metal"].map(is_virtual), [true, false]);
}

#[test]
fn a_board_of_eight_shows_seven_gpus() {
    let host = Host::of(&named("hgx-h100"));
    host.gives("GpuLinksMissing?");
    host.remove("sys/bus/pci/devices/0000:18:00.0")
        .gives("GpusTooFew node, GpuLinksMissing?")
        .says(&["7 GPUs", "boards of 8"]);
}

#[test]
fn a_gpu_without_bridges_passes_no_check_on_them() {
    let mut machine = read_root(Host::of(&genoa()).0.path());
    machine.gpus[0].location.pcie_path.clear();
    let unknown = checks::examine(&paired(machine)).unknown;
    for code in ["AcsRedirect", "PcieLinkSlow"] {
        assert!(unknown.iter().any(|check| check.code == code), "{code}");
    }
}
