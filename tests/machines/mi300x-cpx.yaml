# The wiring of mi300x with every GPU split into eight partitions, and ConnectX-7 RoCE NICs.
product: MI300X server
processors: {model: AMD EPYC 9554, sockets: 2, coresPerSocket: 64, threadsPerCore: 2, coresPerL3: 8, gibPerNode: 1152}
defaultRoute: eth0
devices:
  - {part: mi300x-cpx, numa: 0, path: "00:01.1/01:00.0/02:00.0/03:00.0/04:00.0/05:00.0"}
  - {part: connectx7-roce, numa: 0, path: "00:01.1/01:00.0/02:01.0/09:00.0"}
  - {part: mi300x-cpx, numa: 0, path: "18:01.1/19:00.0/1a:04.0/29:00.0/2a:00.0/2b:00.0"}
  - {part: connectx7-roce, numa: 0, path: "18:01.1/19:00.0/1a:03.0/23:00.0"}
  - {part: mi300x-cpx, numa: 0, path: "48:01.1/49:00.0/4a:04.0/59:00.0/5a:00.0/5b:00.0"}
  - {part: connectx7-roce, numa: 0, path: "48:01.1/49:00.0/4a:03.0/53:00.0"}
  - {part: mi300x-cpx, numa: 0, path: "60:01.1/61:00.0/62:00.0/63:00.0/64:00.0/65:00.0"}
  - {part: connectx7-roce, numa: 0, path: "60:01.1/61:00.0/62:01.0/69:00.0"}
  - {part: mi300x-cpx, numa: 1, path: "78:01.1/79:00.0/7a:00.0/7b:00.0/7c:00.0/7d:00.0"}
  - {part: connectx7-roce, numa: 1, path: "78:01.1/79:00.0/7a:05.0/8f:00.0"}
  - {part: mi300x-cpx, numa: 1, path: "98:01.1/99:00.0/9a:03.0/a3:00.0/a4:00.0/a5:00.0"}
  - {part: connectx7-roce, numa: 1, path: "98:01.1/99:00.0/9a:01.0/9c:00.0"}
  - {part: mi300x-cpx, numa: 1, path: "c8:01.1/c9:00.0/ca:03.0/d3:00.0/d4:00.0/d5:00.0"}
  - {part: connectx7-roce, numa: 1, path: "c8:01.1/c9:00.0/ca:02.0/cd:00.0"}
  - {part: mi300x-cpx, numa: 1, path: "e0:01.1/e1:00.0/e2:02.0/e5:00.0/e6:00.0/e7:00.0"}
  - {part: connectx7-roce, numa: 1, path: "e0:01.1/e1:00.0/e2:04.0/f1:00.0"}

  - {part: thor, numa: 1, path: "98:03.1/b9:00.0", nic: {ports: [{netdev: eth0}]}}
  - {part: nvme, numa: 0, path: "00:01.1/01:00.0/02:02.0/0a:00.0"}
  - {part: nvme, numa: 1, path: "78:01.1/79:00.0/7a:06.0/90:00.0"}
  - {part: bmc-display, numa: 0, path: "60:05.2/70:00.0/71:00.0"}
