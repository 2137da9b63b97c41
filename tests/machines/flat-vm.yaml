# A Hyper-V guest that hides the PCIe tree: each device is alone in its domain. flat-vm.nccl.xml has
# the switches, which pair the GPUs and NICs of a NUMA node in reverse order.
product: Virtual Machine
hyperV: true
processors: {model: Intel Xeon Platinum 8480C, sockets: 2, coresPerSocket: 24, threadsPerCore: 2, adjacentThreads: true, gibPerNode: 950}
defaultRoute: eth0
upperInterfaces:
  - {name: eth0, kind: netvsc, over: [enP30832s1]}
devices:
  - {part: h100-sxm, numa: 0, path: "0001:00:00.0"}
  - {part: h100-sxm, numa: 0, path: "0002:00:00.0"}
  - {part: h100-sxm, numa: 0, path: "0003:00:00.0"}
  - {part: h100-sxm, numa: 0, path: "0008:00:00.0"}
  - {part: h100-sxm, numa: 1, path: "0009:00:00.0"}
  - {part: h100-sxm, numa: 1, path: "000a:00:00.0"}
  - {part: h100-sxm, numa: 1, path: "000b:00:00.0"}
  - {part: h100-sxm, numa: 1, path: "000c:00:00.0"}
  - {part: connectx7-vf, numa: 0, path: "0101:00:00.0"}
  - {part: connectx7-vf, numa: 0, path: "0102:00:00.0"}
  - {part: connectx7-vf, numa: 0, path: "0103:00:00.0"}
  - {part: connectx7-vf, numa: 0, path: "0104:00:00.0"}
  - {part: connectx7-vf, numa: 1, path: "0105:00:00.0"}
  - {part: connectx7-vf, numa: 1, path: "0106:00:00.0"}
  - {part: connectx7-vf, numa: 1, path: "0107:00:00.0"}
  - {part: connectx7-vf, numa: 1, path: "0108:00:00.0"}
  - {part: connectx5-vf, numa: 0, path: "7870:00:02.0", nic: {ports: [{netdev: enP30832s1}]}}
