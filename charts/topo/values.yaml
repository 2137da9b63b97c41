# What pods ask for. A vendor's own name (nvidia.com/gpu, amd.com/gpu) keeps existing manifests and
# quotas working; every node then needs the label topo.io/allocate=true.
resourceName: topo.io/gpu-nic-pair

allocation:
  # Which nodes offer pairs. `all`: those that have never had another GPU plugin, and those
  # labelled topo.io/allocate=true. `labelled`: only the latter.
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
  # false leaves NIC devices, TOPO_NICS, NCCL_IB_HCA and UCX_NET_DEVICES to your own RDMA plugin.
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
  # `move` moves the NIC's interface in, and puts it back; it makes the device plugin privileged.
  mode: none

health:
  # The Xids that leave a pair healthy: those that applications cause, and mere notices.
  ignoredXids: [11, 13, 25, 31, 32, 43, 45, 63, 68, 69, 80, 92, 93, 94, 106, 107, 109, 121, 137, 141, 154]
  # Once all of a pair's ports have been down for the grace, it turns `unhealthy`, or with `warn` is
  # only reported. The grace must cover a NIC's move into a pod.
  nicDown: unhealthy
  nicDownGrace: 30s
  # How long a device must be well again before its pairs return: after a fault whose end can be
  # seen, and after an Xid, ECC or RAS error. Each relapse doubles the wait.
  settleTime: 10s
  quietPeriod: 2m
  # How long a driver may take to answer for a device before its pairs turn unhealthy.
  driverTimeout: 15s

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

# The key of a taint that new nodes start with. Topo removes it once a node's pairs are offered.
startupTaint: ""

# The network between the nodes, for the findings on jobs.
fabric:
  # Between NICs on different rails, traffic is `routed` through a spine, or the rails are
  # `isolated`. A job whose nodes use different rails gets a warning, or an error. On a
  # `flat` fabric, and on EFA, rails do not matter.
  crossRail: routed
  # Node labels that name a rack, a block or an NVLink domain, with a value that no other has. A job
  # in more of them than it needs gets a warning. Labels that its nodes lack do not count.
  domainLabels:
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

# The agents sample each GPU and NIC, for their /metrics and for the live view.
telemetry:
  enabled: true
  intervalSeconds: 5

# Rings, trees, and verdicts on hung and slow jobs. They need telemetry.
collectives:
  # The GPU pods here get the profiler, as does any with the annotation topo.io/collectives: "true".
  # "*" stands for all.
  namespaces: []
  # How long ranks wait before their job counts as hung. Keep it above the time for a checkpoint.
  hangAfter: 5m
  # A folder on the node for the profiler's counters. It should be in memory, and not in /dev/shm,
  # which pods with hostIPC share.
  countersDir: /run/topo/counters

ui:
  # RBAC subjects who may run `kubectl topo ui` and `top`, besides the cluster's admins. Each sees
  # only the namespaces in which they may list PodTopologies.
  #   - {kind: Group, name: ml-engineers}
  users: []

monitoring:
  # These two need the Prometheus Operator's definitions.
  podMonitors: false
  rules: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # The metrics name every namespace's pods. If set, only these NetworkPolicy peers reach them.
  #   - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  scrapers: []
  # For all of these, such as the label that your Prometheus selects them by.
  labels: {}

image:
  repository: localhost/topo
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Where Topo's pod for each node runs. It is idle on a node without GPUs.
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
# Pods that ask for pairs need tolerations of their own.
tolerations:
  - operator: Exists
podAnnotations: {}
podLabels: {}
# How many nodes an upgrade works on at a time, as a number or a percentage.
maxSurge: 10%

priorityClassName: system-node-critical
# Some clusters, GKE among them, admit that class outside kube-system only under a quota.
priorityClassQuota: false

# Confines each agent's token to its own node. It also refuses the agent's labels if a webhook of
# yours changes the Node in the same request. Helm never removes the policy: after switching this
# off, delete its ValidatingAdmissionPolicyBinding.
admissionPolicy: true

agent:
  resources:
    requests: {cpu: 20m, memory: 48Mi}
    # NVML and nvidia-ctk count against this. A CPU limit would only delay pods' admission.
    limits: {memory: 512Mi}
devicePlugin:
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {memory: 128Mi}

operator:
  # One leads. Another reads the whole cluster too, and takes over within 16 s if the leader dies.
  replicas: 1
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}
  nodeSelector:
    kubernetes.io/os: linux
  affinity: {}
  # For clusters in which every node has GPUs.
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    - {key: amd.com/gpu, operator: Exists, effect: NoSchedule}
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}

# error, warn, info, debug or trace.
logLevel: info

# Paths on the node.
kubelet:
  # This one does not follow the kubelet's --root-dir.
  devicePluginsDir: /var/lib/kubelet/device-plugins
  # This one does. Topo takes its parent for that folder, and finds plugins_registry there.
  podResourcesDir: /var/lib/kubelet/pod-resources
  podLogsDir: /var/log/pods
nri:
  # The folder of the container runtime's nri.sock.
  socketDir: /var/run/nri
# Topo's own files. They must outlive a reboot, as the kubelet's record of its pods does.
stateDir: /var/lib/topo
# The folder that holds the node's sys/, proc/ and dev/.
hostRoot: /
