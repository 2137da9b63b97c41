# A partitioned GPU and a whole one, with one of each thing that Topo reads on such a machine.
product: Small AMD server
processors: {model: AMD EPYC 9554, sockets: 2, coresPerSocket: 4, threadsPerCore: 2, coresPerL3: 2, gibPerNode: 8}
defaultRoute: eth0
devices:
  - {part: mi300x, numa: 0, path: "00:01.1/01:00.0/02:00.0/03:00.0", gpu: {partitions: 2}}
  - {part: connectx7-roce, numa: 0, path: "00:01.1/01:00.0/02:01.0/04:00.0", nic: {virtualFunctions: 1}}
  - {part: nvme, numa: 0, path: "00:01.1/01:00.0/02:02.0/05:00.0"}
  - {part: mi300x, numa: 1, path: "80:01.1/81:00.0"}
  - {part: pollara, numa: 1, path: "80:02.1/82:00.0"}
  - {part: thor, numa: 1, path: "80:03.1/83:00.0", nic: {ports: [{netdev: eth0}]}}
