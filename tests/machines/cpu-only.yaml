# A server with neither GPUs nor RDMA.
product: General-purpose server
processors: {model: Intel Xeon Silver 4309Y, sockets: 1, coresPerSocket: 8, threadsPerCore: 2, gibPerNode: 64}
defaultRoute: eno1
devices:
  - {part: i350, numa: 0, path: "00:1c.0/01:00.0", nic: {ports: [{netdev: eno1}]}}
  - {part: bmc-display, numa: 0, path: "00:1c.5/02:00.0/03:00.0"}
  - {part: nvme, numa: 0, path: "64:02.0/65:00.0"}
