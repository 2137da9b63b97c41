# What pods ask for. A vendor's own name (nvidia.com/gpu, amd.com/gpu) keeps existing manifests and
# quotas working; every node then needs the label topo.io/allocate=true.
resourceName: topo.io/gpu-nic-pair

allocation:
  # Which nodes offer pairs. `labelled`: those with the label topo.io/allocate=true. `all`: also those
  # that have never had another GPU plugin, and that joined while the cluster had none anywhere.
  nodes: all
  # `devicePlugin` offers pairs under resourceName. `dra` publishes them in ResourceSlices, for
  # claims; it needs Kubernetes 1.34 and a runtime with CDI.
  api: devicePlugin

pairing:
  # The worst path between a GPU and its NIC: PIX, PXB, PHB, NODE or SYS. A GPU that has no NIC
  # this near is not offered.
  maxPath: SYS
  # The path on the node of an NCCL topology file, for VMs that hide the PCIe tree.
  # Pods get it as NCCL_TOPO_FILE.
  topologyFile: ""

nics:
  # NICs to pair even though they look like front-end or storage NICs. An entry is a PCI address,
  # a PCI ID (15b3:1021), an RDMA name or an interface name; * and ? are wildcards.
  include: []
  # NICs never to pair, in the same form. This list wins.
  exclude: []
  # false leaves NIC devices, TOPO_NICS and NCCL_IB_HCA to your own RDMA plugin.
  inject: true

cpu:
  # `pinned` confines containers with pairs to their CPU slices. `exclusive` also keeps all others
  # off the slices in use. `advisory` gives only TOPO_CPUS and NUMA hints.
  mode: pinned
  # Where a container with pairs runs unless its pod has the annotation topo.io/cpus: on its pairs'
  # `slice`, on their `numa` nodes, or anywhere (`none`).
  scope: slice
  # CPUs whose cores are in no slice, such as "0-3,64-67", or "none". Empty: each socket's first core.
  reserved: ""

rdma:
  # The memlock limit of containers with pairs: `unlimited`, a size such as 64Gi, or `inherit` for
  # the runtime's own.
  memlock: unlimited

network:
  # RoCE needs an interface in the pod. `none` leaves that to the host's network or your CNI.
  # `ipvlan` adds an interface on the NIC, with an address from `ranges`. `move` moves the NIC's own
  # interface in, and puts it back.
  mode: none
  # For `ipvlan`: one IPv4 range for each rail, or one for all, such as `{cidr: 198.18.0.0/16}`. Each
  # may have a `gateway` to the others. A node takes 16 addresses of each.
  ranges: []

imex:
  # The IMEX channel that every container with pairs gets, for NVLink between the nodes of a rack such as
  # NVL72. Processes that share a channel can read each other's exported GPU memory, so name one only
  # for a rack with one tenant.
  channel: none

health:
  # The Xids that leave a pair healthy: those that applications cause, those that NVIDIA's catalogue says
  # to ignore, and 144 to 150, for which the driver's recovery action decides.
  ignoredXids: [11, 13, 14, 25, 31, 32, 37, 38, 43, 44, 45, 63, 66, 67, 68, 69, 80, 92, 93, 94, 106, 107, 108, 109,
    121, 137, 141, 144, 145, 146, 147, 148, 149, 150, 152, 153, 154, 157, 160, 161, 162, 163, 164, 165]
  # Once all of a pair's ports have been down for the grace, it turns `unhealthy`, or with `warn` is
  # only reported.
  nicDown: unhealthy
  # How long all ports may be down before `nicDown` applies. It must cover a NIC's move into a pod.
  nicDownGrace: 30s
  # After a boot, how long a pair waits for a port that would improve it, counted from when the last port
  # came up. A port that has a link and waits for the subnet manager gets five times as long.
  portWait: 2m
  # How long a device must be well again before its pairs return, after a fault whose end can be
  # seen. Each relapse doubles the wait.
  settleTime: 10s
  # The same after an Xid, ECC or RAS error.
  quietPeriod: 2m
  # How long a driver may take to answer for a device before its pairs turn unhealthy.
  driverTimeout: 15s
  # How long a fault that may pass by itself, such as a hung driver or a port that is down, must stand
  # before it counts as lasting. Only a lasting fault sets a Node condition or evicts a pod.
  lastingAfter: 1m
  # A GPU or NIC that has had this many faults in a day stays out until `kubectl topo release`. 0 sets no limit.
  repeatLimit: 3

checks:
  # The codes of checks that nodes do not report, such as AcsRedirect where virtual machines need ACS.
  # Whether SMT helps depends on the jobs.
  ignore: [SmtOn]

# Overrides of the settings above for some nodes. All that match apply, in order.
#   - nodeSelector: {node.kubernetes.io/instance-type: Standard_ND96isr_H100_v5}
#     pairing: {topologyFile: /opt/microsoft/ndv5-topo.xml}
profiles: []

dra:
  # Has the DeviceClass stand for resourceName, on clusters with the feature DRAExtendedResource.
  # Others drop that field, which a GitOps tool may show as drift.
  extendedResource: true
  # Has it stand for a vendor's resourceName too. Pods that ask for that name then no longer reach
  # the nodes of the vendor's own DRA driver.
  replaceVendorClass: false

# The key of a taint that new nodes start with. Topo removes it once a node's pairs are offered.
startupTaint: ""

placement:
  # `prefer` steers a job's pods to common rails, and packs small pods. With `require`, a job waits until
  # it can have common rails. The pod annotation topo.io/placement overrules either, but not `off`.
  mode: prefer
  # How long a pod waits for its peers or for a plan, with `prefer`.
  timeout: 5s

remediation:
  # What becomes of a pod whose pair has a lasting fault. With `report` it only gets a condition and
  # Events. `evict` evicts it, unless it or its namespace has the label topo.io/remediation=report.
  pods: report
  # How many pods of one node `evict` may end in an hour.
  maxPerNode: 8
  # The same for the whole cluster.
  maxPerCluster: 16
  # When this many nodes get lasting faults within two minutes, `evict` stops until a person closes the breaker.
  breakerNodes: 3
  # `evict` evicts the pods that hold pairs when NVIDIA's or AMD's operator evicts its own for a driver upgrade.
  # `report` leaves them.
  driverUpgrades: evict

fabric:
  # Each agent learns its NICs' switch ports: it listens for LLDP on Ethernet, and asks the first
  # switch on InfiniBand.
  discovery: true
  # Between NICs on different rails, traffic is `routed` through a spine, or the rails are
  # `isolated`. A job whose nodes use different rails gets a warning, or an error. On a
  # `flat` fabric, and on EFA, rails do not matter. Discovery recognises a flat one by itself.
  crossRail: routed
  # Node labels that name a rack, a block or an NVLink domain, with a value that no other has. A job
  # in more of them than it needs gets a warning. Labels that its nodes lack do not count.
  domainLabels:
    - topo.io/leaf-group
    - topo.io/rack
    - topo.io/block
    - topology.kubernetes.io/rack
    - nvidia.com/gpu.clique
    - network.topology.nvidia.com/leaf
    - fabric.topograph.run/tier-0
    - cloud.google.com/gce-topology-block
    - cloud.google.com/gce-topology-subblock
    - topology.k8s.aws/network-node-layer-3
    - oci.oraclecloud.com/rdma.local_block_id
    - ib.coreweave.cloud/leafgroup

telemetry:
  # The agents sample each GPU and NIC, for their /metrics, the live view and the verdicts on collectives.
  enabled: true
  # How often, from 1 to 15.
  intervalSeconds: 5

collectives:
  # The GPU pods here get the profiler, as does any with the annotation topo.io/collectives: "true".
  # "*" stands for all.
  namespaces: []
  # How long ranks wait before their job counts as hung. Keep it above the time for a checkpoint.
  hangAfter: 5m
  # How long the JobTopology of a job that has hung or failed outlasts the job. 0s keeps none.
  keepFor: 24h
  # Whether the agents ask NCCL's RAS inside GPU pods, which names a hung rank with no setup.
  ras: true
  # A folder on the node for the profiler's counters. It should be in memory, and not in /dev/shm,
  # which pods with hostIPC share.
  countersDir: /run/topo/counters

ui:
  # RBAC subjects who may run `kubectl topo ui` and `top`, besides the cluster's admins. Each sees
  # only the namespaces in which they may list PodTopologies.
  #   - {kind: Group, name: ml-engineers}
  users: []

monitoring:
  # PodMonitors for agents and operator. They need the Prometheus Operator's definitions.
  podMonitors: false
  # A PrometheusRule with the alerts, likewise.
  rules: false
  # Where your copy of the manual's runbook.md is, for the alerts' links.
  runbookUrl: docs/runbook.md
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # If set, only these NetworkPolicy peers reach the metrics. Those that tell of tenants need a token in any case.
  #   - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  scrapers: []
  # For all of these, such as the label that your Prometheus selects them by.
  labels: {}

image:
  # Where the image is. A chart from `cargo xtask dist --image` has it filled in.
  repository: localhost/topo
  # Empty: the chart's appVersion.
  tag: ""
  # For all three containers.
  pullPolicy: IfNotPresent
# Secrets for that registry, each as `{name: …}`.
imagePullSecrets: []

# Where Topo's pod for each node runs. It is idle on a node without GPUs.
nodeSelector:
  kubernetes.io/os: linux
# That pod's affinity.
affinity: {}
# Its tolerations. Pods that ask for pairs need their own.
tolerations:
  - operator: Exists
# Its further annotations.
podAnnotations: {}
# Its further labels.
podLabels: {}
# How many nodes an upgrade works on at a time, as a number or a percentage.
maxSurge: 10%
# How often the kubelet asks whether each of Topo's containers is ready.
readinessPeriodSeconds: 5

# The class of the nodes' pods. Pods with pairs cannot start without them.
priorityClassName: system-node-critical
# Some clusters, GKE among them, admit that class outside kube-system only under a quota.
priorityClassQuota: false

# Confines each agent's token to its own node. It also refuses the agent's labels if a webhook of
# yours changes the Node in the same request. Helm never removes the policy: after switching this
# off, delete its ValidatingAdmissionPolicyBinding.
admissionPolicy: true

agent:
  # NVML and nvidia-ctk count against the memory. A CPU limit would only delay pods' admission.
  resources:
    requests: {cpu: 20m, memory: 48Mi}
    limits: {memory: 512Mi}
devicePlugin:
  # A CPU limit would delay the start of every container on the node.
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {memory: 128Mi}

operator:
  # One leads. Another reads the whole cluster too, and takes over if the leader dies.
  replicas: 1
  # The limit is enough for 5,000 nodes.
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}
  # Where the operator runs.
  nodeSelector:
    kubernetes.io/os: linux
  # Its affinity.
  affinity: {}
  # For clusters in which every node has GPUs.
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    - {key: amd.com/gpu, operator: Exists, effect: NoSchedule}
  # Its class. Only a new node without the label topo.io/allocate needs the operator in order to start pods.
  priorityClassName: ""
  # Its further annotations.
  podAnnotations: {}
  # Its further labels.
  podLabels: {}

# error, warn, info, debug or trace.
logLevel: info

kubelet:
  # The folder of the kubelet's registration socket. It does not follow the kubelet's --root-dir.
  devicePluginsDir: /var/lib/kubelet/device-plugins
  # That of its PodResources socket. Topo takes the parent for the --root-dir, and finds plugins_registry there.
  podResourcesDir: /var/lib/kubelet/pod-resources
  # The containers' logs, for NCCL's lines.
  podLogsDir: /var/log/pods
nri:
  # The folder of the container runtime's nri.sock.
  socketDir: /var/run/nri
# Topo's own files. They must outlive a reboot, as the kubelet's record of its pods does.
stateDir: /var/lib/topo
# The folder that holds the node's sys/, proc/ and dev/.
hostRoot: /
