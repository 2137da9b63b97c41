# The extended resource that pods request. A vendor's own name (nvidia.com/gpu, amd.com/gpu) keeps existing
# manifests and quotas working, but every node then needs the label topo.io/allocate=true.
resourceName: topo.io/gpu-nic-pair

allocation:
  # Which nodes offer pairs. With `labelled`, only nodes with the label topo.io/allocate=true do. `all` adds
  # the nodes that have never had another GPU plugin, and that joined while the cluster had none.
  nodes: all
  # `devicePlugin` offers pairs under resourceName. `dra` publishes them in ResourceSlices, and needs
  # Kubernetes 1.34 and a runtime with CDI.
  api: devicePlugin

pairing:
  # The worst allowed path between a GPU and its NIC: PIX, PXB, PHB, NODE or SYS. A GPU that has no NIC this
  # near is not offered.
  maxPath: SYS
  # The path on the node of an NCCL topology file, for VMs that hide the PCIe tree.
  # Pods get it as NCCL_TOPO_FILE.
  topologyFile: ""

nics:
  # NICs to pair even though they look like front-end or storage NICs. An entry is a PCI address,
  # a PCI ID (15b3:1021), an RDMA name or an interface name; * and ? are wildcards.
  include: []
  # NICs never to pair, written as in `include`. A NIC in both lists is excluded.
  exclude: []
  # Whether containers get their NICs' device files, TOPO_NICS and NCCL_IB_HCA. Set false to use your own
  # RDMA plugin.
  inject: true

cpu:
  # `pinned` confines containers with pairs to their CPU slices. `exclusive` also keeps all other containers
  # off the slices in use. `advisory` gives only TOPO_CPUS and NUMA hints.
  mode: pinned
  # Where a container with pairs runs: on its pairs' CPU slices (`slice`), on their NUMA nodes (`numa`), or
  # anywhere (`none`). The pod annotation topo.io/cpus overrides this.
  scope: slice
  # CPUs whose cores are kept out of every slice, such as "0-3,64-67", or "none". If empty, each socket's
  # first core is reserved.
  reserved: ""

rdma:
  # The memlock limit of containers with pairs: `unlimited`, a size such as 64Gi, or `inherit` for the
  # runtime's limit.
  memlock: unlimited

network:
  # How a pod gets the interface that RoCE needs. `none` leaves this to hostNetwork or your CNI. `ipvlan`
  # adds an interface on the NIC, with an address from `ranges`. `move` moves the NIC's own interface into
  # the pod until the pod ends.
  mode: none
  # For `ipvlan`: one IPv4 range for each rail, or one for all, such as `{cidr: 198.18.0.0/16}`. A range may
  # have a `gateway` to the other ranges. A node takes 16 addresses of each range.
  ranges: []

imex:
  # The IMEX channel that every container with pairs gets, for NVLink between the nodes of a rack such as
  # NVL72. Processes that share a channel can read each other's exported GPU memory, so set a channel only
  # on a rack with one tenant.
  channel: none

health:
  # The Xid errors that leave a pair healthy. By default these are the Xids that applications cause or
  # NVIDIA's catalogue says to ignore, and 144 to 150, for which the driver's recovery action decides.
  ignoredXids: [11, 13, 14, 25, 31, 32, 37, 38, 43, 44, 45, 63, 66, 67, 68, 69, 80, 92, 93, 94, 106, 107, 108, 109,
    121, 137, 141, 144, 145, 146, 147, 148, 149, 150, 152, 153, 154, 157, 160, 161, 162, 163, 164, 165]
  # What happens once all of a pair's ports have been down for `nicDownGrace`. `unhealthy` takes the pair
  # out of service, and `warn` only reports it.
  nicDown: unhealthy
  # How long all ports may be down before `nicDown` applies. It must be longer than a NIC's move into a pod.
  nicDownGrace: 30s
  # After a boot, how long a pair waits for a better NIC whose port is still down, counted from when the
  # last port came up. A port that has a link and waits for the subnet manager gets five times as long.
  portWait: 2m
  # How long a device must be healthy again before its pairs return, after a fault with a visible end. Each
  # relapse doubles the wait.
  settleTime: 10s
  # After an Xid, ECC or RAS error, or a link's flaps or errors, how long the device must go without another
  # before its pairs return. Each relapse doubles the wait.
  quietPeriod: 2m
  # How long a driver may take to answer for a device before its pairs turn unhealthy.
  driverTimeout: 15s
  # How long a fault that may pass by itself, such as a hung driver or a port that is down, must persist to
  # count as lasting. Only a lasting fault sets a Node condition or evicts a pod.
  lastingAfter: 1m
  # A GPU or NIC with this many faults in a day stays out of service until `kubectl topo release`. 0 sets no
  # limit.
  repeatLimit: 3

checks:
  # The codes of checks that nodes do not report, such as AcsRedirect where virtual machines need ACS. SmtOn
  # is ignored by default, because SMT helps some jobs and not others.
  ignore: [SmtOn]

# Overrides of the settings from `resourceName` to `checks`, for nodes with certain labels. Every matching
# profile applies, in order.
#   - nodeSelector: {node.kubernetes.io/instance-type: Standard_ND96isr_H100_v5}
#     pairing: {topologyFile: /opt/microsoft/ndv5-topo.xml}
profiles: []

dra:
  # Whether the DeviceClass serves pods that request resourceName. Clusters without the feature gate
  # DRAExtendedResource drop that field of the DeviceClass, which a GitOps tool may show as drift.
  extendedResource: true
  # Whether the DeviceClass serves resourceName even if that is a vendor's name. Pods that request the name
  # then no longer reach the nodes of the vendor's own DRA driver.
  replaceVendorClass: false

# The key of a taint that new nodes start with. Topo removes the taint once the node offers its pairs.
startupTaint: ""

placement:
  # `prefer` steers a job's pods to common rails, and packs small pods. With `require`, a job waits until it
  # can have common rails. The pod annotation topo.io/placement overrides either mode, but not `off`.
  mode: prefer
  # With `prefer`, how long a pod waits for the job's other pods or for a plan.
  timeout: 5s
  # How long the API server waits for the operator when a pod with pairs is created. After that, the pod
  # starts without a plan.
  webhookTimeoutSeconds: 2

remediation:
  # What happens to a pod whose pair has a lasting fault. `report` gives the pod only a condition and
  # Events. `evict` evicts the pod, unless it or its namespace has the label topo.io/remediation=report.
  pods: report
  # How many pods Topo may evict for faults from one node in an hour.
  maxPerNode: 8
  # How many pods Topo may evict for faults from the whole cluster in an hour.
  maxPerCluster: 16
  # When this many nodes get lasting faults within two minutes, evictions stop until you close the circuit
  # breaker.
  breakerNodes: 3
  # `evict` evicts the pods with pairs when NVIDIA's or AMD's operator evicts GPU pods for a driver upgrade.
  # `report` leaves them running.
  driverUpgrades: evict

fabric:
  # Whether each agent learns its NICs' switch ports. It listens for LLDP on Ethernet, and asks the first
  # switch on InfiniBand.
  discovery: true
  # How NICs on different rails reach each other. A job whose nodes use different rails gets a warning with
  # `routed` (through a spine), and an error with `isolated`. On a `flat` fabric and on EFA, rails do not
  # matter. Discovery recognises a flat fabric by itself.
  crossRail: routed
  # Node labels whose values each identify one rack, block or NVLink domain. A job that spans more domains
  # than it needs gets a warning. Labels that the job's nodes lack do not count.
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
  # Whether the agents sample each GPU and NIC, for their /metrics, the live view and the verdicts on
  # collectives.
  enabled: true
  # The seconds between samples, from 1 to 15.
  intervalSeconds: 5

collectives:
  # The namespaces whose GPU pods get the profiler, or "*" for all. A pod with the annotation
  # topo.io/collectives: "true" gets it in any namespace.
  namespaces: []
  # How long ranks may wait before their job counts as hung. Keep this longer than a checkpoint takes.
  hangAfter: 5m
  # How long the JobTopology of a hung or failed job is kept after the job is gone. 0s keeps none.
  keepFor: 24h
  # Whether the agents query NCCL's RAS service inside GPU pods, which names a hung rank with no setup.
  ras: true
  # A directory on the node for the profiler's counters. It should be in memory, but not in /dev/shm, which
  # pods with hostIPC share.
  countersDir: /run/topo/counters

ui:
  # RBAC subjects who may run `kubectl topo ui` and `top`, besides the cluster's admins. Each sees only the
  # namespaces in which they may list PodTopologies.
  #   - {kind: Group, name: ml-engineers}
  users: []

monitoring:
  # Creates PodMonitors for the agents and the operator. This needs the Prometheus Operator's CRDs.
  podMonitors: false
  # Creates a PrometheusRule with the alerts. This needs the Prometheus Operator's CRDs.
  rules: false
  # The URL of your copy of runbook.md, for the alerts' links.
  runbookUrl: docs/runbook.md
  # Creates a ConfigMap with the dashboard, for Grafana's sidecar.
  dashboard: false
  # If set, only these NetworkPolicy peers can reach the metrics. Metrics about tenants always need a token.
  #   - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  scrapers: []
  # Extra labels for the monitoring objects, such as the label that your Prometheus selects by.
  labels: {}

image:
  # The image's repository. A chart from `cargo xtask dist --image` has it filled in.
  repository: localhost/topo
  # The image's tag. If empty, it is the chart's appVersion.
  tag: ""
  # The pull policy of all three containers.
  pullPolicy: IfNotPresent
# Secrets for the image's registry, each as `{name: …}`.
imagePullSecrets: []

# The nodes on which Topo's DaemonSet runs. Its pod is idle on a node without GPUs.
nodeSelector:
  kubernetes.io/os: linux
# The affinity of the DaemonSet's pods.
affinity: {}
# The tolerations of the DaemonSet's pods. Pods that request pairs need their own.
tolerations:
  - operator: Exists
# Extra annotations for the DaemonSet's pods.
podAnnotations: {}
# Extra labels for the DaemonSet's pods.
podLabels: {}
# How many nodes an upgrade works on at a time, as a number or a percentage.
maxSurge: 10%
# The seconds between readiness probes of Topo's containers.
readinessPeriodSeconds: 5

# The PriorityClass of the DaemonSet's pods. Pods with pairs cannot start without these pods.
priorityClassName: system-node-critical
# Creates a ResourceQuota for `priorityClassName`. Some clusters, such as GKE, need this quota to admit the
# class outside kube-system.
priorityClassQuota: false

# Confines each agent's token to its own node. The policy also refuses the agent's labels if a webhook of
# yours changes the Node in the same request. Helm never removes the policy, so after switching this off,
# delete the ValidatingAdmissionPolicyBinding.
admissionPolicy: true

agent:
  # The agent's resources. NVML and nvidia-ctk count against its memory. A CPU limit would only delay pods'
  # admission.
  resources:
    requests: {cpu: 20m, memory: 48Mi}
    limits: {memory: 512Mi}
devicePlugin:
  # The device plugin's resources. A CPU limit would delay the start of every container on the node.
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {memory: 128Mi}

operator:
  # One replica is the leader. A standby also reads the whole cluster, and takes over if the leader dies.
  replicas: 1
  # The operator's resources. The memory limit is enough for 5,000 nodes.
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}
  # The nodes on which the operator may run.
  nodeSelector:
    kubernetes.io/os: linux
  # The operator's affinity.
  affinity: {}
  # The operator's tolerations. The defaults suit clusters in which every node has GPUs.
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    - {key: amd.com/gpu, operator: Exists, effect: NoSchedule}
  # The operator's PriorityClass. Pods start without the operator, except on a new node that lacks the label
  # topo.io/allocate.
  priorityClassName: ""
  # Extra annotations for the operator's pods.
  podAnnotations: {}
  # Extra labels for the operator's pods.
  podLabels: {}

# The log level: error, warn, info, debug or trace.
logLevel: info

kubelet:
  # The directory of the kubelet's registration socket. It does not follow the kubelet's --root-dir.
  devicePluginsDir: /var/lib/kubelet/device-plugins
  # The directory of the kubelet's PodResources socket. Topo treats its parent as the kubelet's --root-dir,
  # and looks for plugins_registry there.
  podResourcesDir: /var/lib/kubelet/pod-resources
  # The directory of the containers' logs, from which Topo reads NCCL's lines.
  podLogsDir: /var/log/pods
nri:
  # The directory of the container runtime's nri.sock.
  socketDir: /var/run/nri
# The directory for Topo's own files. Like the kubelet's record of its pods, it must survive a reboot.
stateDir: /var/lib/topo
# The directory that holds the node's sys/, proc/ and dev/.
hostRoot: /
