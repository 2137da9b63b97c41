# Two RoCE pairs on a processor of two cores, so that its CPU slices exist on any real machine.
product: Two-core server
processors: {model: AMD EPYC, sockets: 1, coresPerSocket: 2, gibPerNode: 8}
defaultRoute: eno1
devices:
  - {part: mi300x, numa: 0, path: "00:01.1/01:00.0/02:00.0/03:00.0"}
  - {part: pollara, numa: 0, path: "00:01.1/01:00.0/02:01.0/04:00.0", nic: {ports: [{netdev: rail0}]}}
  - {part: mi300x, numa: 0, path: "00:02.1/11:00.0/12:00.0/13:00.0"}
  - {part: pollara, numa: 0, path: "00:02.1/11:00.0/12:01.0/14:00.0", nic: {ports: [{netdev: rail1}]}}

  - {part: i350, numa: 0, path: "00:1c.0/21:00.0", nic: {ports: [{netdev: eno1}]}}
