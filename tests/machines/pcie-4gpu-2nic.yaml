# Four PCIe cards with audio functions. Each two share a PCIe switch, an NVLink bridge and one NIC.
product: PCIe GPU server
processors: {model: Intel Xeon Gold 6326, sockets: 2, coresPerSocket: 16, threadsPerCore: 2, gibPerNode: 256}
defaultRoute: eno1
devices:
  - {part: rtx-a6000, numa: 0, path: "14:02.0/15:00.0/16:00.0/17:00.0", gpu: {nvlinks: {toGpus: {"18:00.0": 4}}}}
  - {part: nvidia-audio, numa: 0, path: "14:02.0/15:00.0/16:00.0/17:00.1"}
  - {part: rtx-a6000, numa: 0, path: "14:02.0/15:00.0/16:01.0/18:00.0", gpu: {nvlinks: {toGpus: {"17:00.0": 4}}}}
  - {part: nvidia-audio, numa: 0, path: "14:02.0/15:00.0/16:01.0/18:00.1"}
  - {part: connectx6-ib, numa: 0, path: "14:02.0/15:00.0/16:02.0/19:00.0"}
  - {part: rtx-a6000, numa: 1, path: "94:02.0/95:00.0/96:00.0/97:00.0", gpu: {nvlinks: {toGpus: {"98:00.0": 4}}}}
  - {part: nvidia-audio, numa: 1, path: "94:02.0/95:00.0/96:00.0/97:00.1"}
  - {part: rtx-a6000, numa: 1, path: "94:02.0/95:00.0/96:01.0/98:00.0", gpu: {nvlinks: {toGpus: {"97:00.0": 4}}}}
  - {part: nvidia-audio, numa: 1, path: "94:02.0/95:00.0/96:01.0/98:00.1"}
  - {part: connectx6-ib, numa: 1, path: "94:02.0/95:00.0/96:02.0/99:00.0"}

  - {part: i350, numa: 0, path: "00:1c.0/01:00.0", nic: {ports: [{netdev: eno1}]}}
  - {part: bmc-display, numa: 0, path: "00:1c.5/02:00.0/03:00.0"}
  - {part: nvme, numa: 0, path: "64:02.0/65:00.0"}
