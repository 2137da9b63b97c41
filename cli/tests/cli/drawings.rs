//! `matrix`, `tree` and `pin` for people.

use expect_test::expect;
use topo_sim::Description;

use crate::{parsed, redirect_above, refusal, rendered, run, stdout};

#[test]
fn the_matrix_has_gpus_nics_drives_and_affinity() {
    let of = |name, arguments: &[&str]| {
        stdout(
            arguments,
            &rendered(&Description::named(name).unwrap())
                .path()
                .join("machine"),
        )
    };
    expect![[r#"
               GPU0   GPU1   GPU2   GPU3   NIC0   NIC1   NVME0  CPU Affinity  NUMA Affinity
        GPU0    X     PIX    SYS    SYS    PIX    SYS    NODE   0-15,32-47    0
        GPU1   PIX     X     SYS    SYS    PIX    SYS    NODE   0-15,32-47    0
        GPU2   SYS    SYS     X     PIX    SYS    PIX    SYS    16-31,48-63   1
        GPU3   SYS    SYS    PIX     X     SYS    PIX    SYS    16-31,48-63   1
        NIC0   PIX    PIX    SYS    SYS     X     SYS    NODE   0-15,32-47    0
        NIC1   SYS    SYS    PIX    PIX    SYS     X     SYS    16-31,48-63   1
        NVME0  NODE   NODE   SYS    SYS    NODE   SYS     X     0-15,32-47    0

        Legend:

          X    = Self
          SYS  = Through the link between NUMA nodes (such as UPI or Infinity Fabric)
          NODE = Through two PCIe host bridges of one NUMA node
          PHB  = Through one PCIe host bridge, which is part of the CPU
          PXB  = Through several PCIe switches, clear of the CPU
          PIX  = Through at most one PCIe switch
          NV#  = Over # NVLinks; just NV where the source does not count them
          XGMI = Over xGMI
          ?    = The machine does not say

        GPU Legend:

          GPU0: RTX A6000 (0000:17:00.0)
          GPU1: RTX A6000 (0000:18:00.0)
          GPU2: RTX A6000 (0000:97:00.0)
          GPU3: RTX A6000 (0000:98:00.0)

        NIC Legend:

          NIC0: mlx5_0 (0000:19:00.0)
          NIC1: mlx5_1 (0000:99:00.0)

        Drive Legend:

          NVME0: nvme0 (0000:65:00.0)

        The source lists no NVLinks, so the paths between GPUs are those over PCIe.
    "#]]
    .assert_eq(&of("pcie-4gpu-2nic", &["matrix"]));
    let first = &parsed(of("mi300x", &["matrix", "-ojson"]))["devices"][0];
    assert_eq!(
        [&first["paths"][0], &first["paths"][7], &first["paths"][8]],
        ["X", "XGMI", "PXB"]
    );
}

#[test]
fn the_tree_has_each_finding_at_its_place() {
    let mut description = Description::named("pcie-4gpu-2nic").unwrap();
    redirect_above(&mut description, "19:00.0");
    expect![[r#"
        NUMA node 0, socket 0, CPUs 0-15,32-47
        ├─ host bridge 0000:14
        │  └─ 0000:15:00.0 switch  [Gen4 x16, port 0000:14:02.0]
        │     ├─ 0000:17:00.0 GPU 0 RTX A6000, with mlx5_0 (PIX)  [Gen4 x16, port 0000:16:00.0]
        │     ├─ 0000:18:00.0 GPU 1 RTX A6000, with mlx5_0 (PIX)  [Gen4 x16, port 0000:16:01.0]
        │     └─ 0000:19:00.0 NIC mlx5_0 ibp25s0, rail 0, 200 Gb/s  [Gen4 x16, port 0000:16:02.0]  <- AcsRedirect  <- NicShared
        └─ host bridge 0000:64
           └─ 0000:65:00.0 drive nvme0  [Gen4 x4, port 0000:64:02.0]
        NUMA node 1, socket 1, CPUs 16-31,48-63
        └─ host bridge 0000:94
           └─ 0000:95:00.0 switch  [Gen4 x16, port 0000:94:02.0]
              ├─ 0000:97:00.0 GPU 2 RTX A6000, with mlx5_1 (PIX)  [Gen4 x16, port 0000:96:00.0]
              ├─ 0000:98:00.0 GPU 3 RTX A6000, with mlx5_1 (PIX)  [Gen4 x16, port 0000:96:01.0]
              └─ 0000:99:00.0 NIC mlx5_1 ibp153s0, rail 1, 200 Gb/s  [Gen4 x16, port 0000:96:02.0]  <- NicShared
    "#]].assert_eq(&stdout(
        &["tree"],
        &rendered(&description).path().join("machine"),
    ));
}

#[test]
fn pin_gives_each_launchers_command_and_warns_beside_it() {
    let folder = rendered(&Description::named("mi300x").unwrap());
    let root = &folder.path().join("machine");
    expect![[r#"
        RANK  CPUS  L3  NUMA
        0     0-3   0   0
        1     8-11  1   0

        Open MPI 4:
        mpirun -np 2 --bind-to core --map-by ppr:1:l3cache:pe=4 -x OMP_NUM_THREADS=4 PROGRAM

        Open MPI 5:
        mpirun -np 2 --bind-to core --map-by ppr:1:l3cache:pe=4 -x OMP_NUM_THREADS=4 PROGRAM

        Intel MPI:
        I_MPI_PIN_DOMAIN=4:compact I_MPI_PIN_PROCESSOR_EXCLUDE_LIST=4-7,12-255 OMP_NUM_THREADS=4 mpirun -np 2 -ppn 2 PROGRAM

        Slurm:
        OMP_NUM_THREADS=4 srun --whole --ntasks-per-node=2 --cpu-bind=mask_cpu:0xf,0xf00 PROGRAM
    "#]].assert_eq(&stdout(
        &["pin", "--ranks=2", "--threads=4", "--cpus=0-15"],
        root,
    ));
    let uneven = run(&["pin", "--ranks=20", "--for=Slurm"], root);
    expect![[r#"
        OMP_NUM_THREADS=1 srun --whole --ntasks-per-node=20 --cpu-bind=map_cpu:0,1,8,9,16,24,32,40,48,56,64,65,72,73,80,88,96,104,112,120
        warning: 20 ranks of 1 thread cannot load 16 L3 groups evenly, so the others wait for the slowest. Nearest that can: --ranks 16 or 32.
    "#]].assert_eq(&String::from_utf8([uneven.stdout, uneven.stderr].concat()).unwrap());
    assert!(refusal(&["pin", "--ranks=300"], root).contains("there are 256"));
}
