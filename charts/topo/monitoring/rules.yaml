# The agents' series need the label `node`, which the chart's PodMonitor adds.
# A summary looks up the pods that are hurt. As labels, they would split one fault into several alerts, and
# start it anew when a pod is evicted.
groups:
  - name: topo
    rules:
      # An admin who has withheld a pair knows of it.
      - alert: TopoGpuFault
        expr: >-
          max by (node, gpu, reason) (topo_pair_healthy{reason=~"Gpu.*|DriverHung|DeviceUnreadable", reason!="GpuHeldElsewhere"} == 0)
          unless on (node, gpu) topo_pair_withheld
          unless on (node) topo_node_findings{code="DriverUpgrade"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            GPU {{ $labels.gpu }} of {{ $labels.node }} has the fault {{ $labels.reason }}.
            {{- range query (printf `max by (namespace, pod) (topo_gpu_allocated{node=%q, gpu=%q})` $labels.node $labels.gpu) | sortByLabel "pod" }}
            Pod {{ .Labels.namespace }}/{{ .Labels.pod }} holds it.{{ end }}
          description: >-
            {{ range query (printf `max by (remedy) (topo_remedy_required{node=%q, device=%q})` $labels.node $labels.gpu) | sortByLabel "remedy" }}The remedy is {{ .Labels.remedy }}. {{ end -}}
            Its pair is out of service, and the node's others go on. See `kubectl topo show {{ $labels.node }}`.
          runbook_url: docs/runbook.md#topogpufault
      # For a GPU that is in no pair, such as one in MIG mode.
      - alert: TopoUnpairedGpuFault
        expr: >-
          max by (node, code) (topo_node_findings{code=~"Gpu(Missing|Lost|Xid|UncorrectableError|NeedsRecovery)|DriverHung"})
          unless on (node) topo_pair_healthy{reason=~"Gpu.*|DriverHung|RepeatedFaults", reason!="GpuHeldElsewhere"}
          unless on (node) (topo_node_findings{code="PairWithheld"} unless on (node) topo_pair_healthy == 1)
          unless on (node) topo_node_findings{code="DriverUpgrade"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            A GPU of {{ $labels.node }} has the fault {{ $labels.code }}.
            {{- range query (printf `max by (namespace, pod) (topo_pod_findings{node=%q, code=%q})` $labels.node $labels.code) | sortByLabel "pod" }}
            Pod {{ .Labels.namespace }}/{{ .Labels.pod }} holds it.{{ end }}
          description: >-
            {{ range query (printf `max by (remedy) (topo_remedy_required{node=%q, reason=%q})` $labels.node $labels.code) | sortByLabel "remedy" }}The remedy is {{ .Labels.remedy }}. {{ end -}}
            `kubectl topo show {{ $labels.node }}` names the GPU.
          runbook_url: docs/runbook.md#topounpairedgpufault
      - alert: TopoNicFault
        expr: >-
          max by (node, gpu, reason) (topo_pair_healthy{reason=~"Nic.*", reason!="NicTraining"} == 0)
          unless on (node, gpu) topo_pair_withheld
          unless on (node) topo_node_findings{code="DriverUpgrade"}
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            The NIC of GPU {{ $labels.gpu }} of {{ $labels.node }} has the fault {{ $labels.reason }}.
            {{- range query (printf `max by (namespace, pod) (topo_gpu_allocated{node=%q, gpu=%q})` $labels.node $labels.gpu) | sortByLabel "pod" }}
            Pod {{ .Labels.namespace }}/{{ .Labels.pod }} holds it.{{ end }}
          description: >-
            {{ range query (printf `max by (remedy) (topo_remedy_required{node=%q, reason=%q})` $labels.node $labels.reason) | sortByLabel "remedy" }}The remedy is {{ .Labels.remedy }}. {{ end -}}
            Its pair is out of service, and the node's others go on. See `kubectl topo show {{ $labels.node }}`.
          runbook_url: docs/runbook.md#toponicfault
      # For the lasting faults that the three above do not report.
      - alert: TopoRemedyRequired
        expr: >-
          max by (node, device, remedy, reason) (topo_remedy_required{reason!~"Gpu(Missing|Lost|Xid|UncorrectableError|NeedsRecovery)|DriverHung"} == 1)
          unless on (node, reason) topo_pair_healthy{reason=~"Gpu.*|DeviceUnreadable|Nic.*"}
          unless on (node, reason) topo_pair_degraded
          unless on (node, device) label_replace(topo_pair_withheld, "device", "$1", "gpu", "(.*)")
          unless on (node) (topo_pair_withheld unless on (node) topo_pair_healthy == 1)
          unless on (node) topo_node_findings{code="DriverUpgrade"}
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.device }} of {{ $labels.node }} has the lasting fault {{ $labels.reason }}.
            {{- range query (printf `max by (namespace, pod) (topo_gpu_allocated{node=%[1]q, gpu=%[2]q} or topo_nic_transmit_bytes_total{node=%[1]q, nic=%[2]q, pod!=""})` $labels.node $labels.device) | sortByLabel "pod" }}
            Pod {{ .Labels.namespace }}/{{ .Labels.pod }} holds it.{{ end }}
          description: "The remedy is {{ $labels.remedy }}. `kubectl topo show {{ $labels.node }}` has the device's history."
          runbook_url: docs/runbook.md#toporemedyrequired
      - alert: TopoRemediationBreakerOpen
        expr: max(topo_remediation_breaker_open) == 1
        labels: {severity: critical}
        annotations:
          summary: >-
            Several nodes got faults at once, so Topo has stopped evicting pods for faults.
            {{- range $i, $_ := query `max by (namespace, pod) (topo_evictions_blocked{reason="Breaker"})` | sortByLabel "pod" }}
            {{- if lt $i 3 }} Pod {{ .Labels.namespace }}/{{ .Labels.pod }} waits.{{ else if eq $i 3 }} There are more.{{ end }}{{ end }}
          description: "Look for a common cause, such as a switch or a driver, and then close the breaker."
          runbook_url: docs/runbook.md#toporemediationbreakeropen
      - alert: TopoEvictionBlocked
        expr: max by (namespace, pod, node, reason) (topo_evictions_blocked{reason!="Breaker"} == 1)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Topo cannot evict pod {{ $labels.namespace }}/{{ $labels.pod }} from {{ $labels.node }} ({{ $labels.reason }})."
          description: "It holds a faulty pair or holds up a driver upgrade. See `kubectl topo show {{ $labels.node }}`."
          runbook_url: docs/runbook.md#topoevictionblocked
      # GPUs in MIG mode, bound to vfio or given out by another plugin are unpaired on purpose.
      - alert: TopoNodeOffersNoPairs
        expr: >-
          max by (node, reason) (
            topo_node_condition{condition="PairsOffered", reason=~"NotRegistered|AwaitingKubelet|StateUnwritable|StateUnreadable"} == 0
            or topo_node_condition{condition="PairsOffered", reason="NoPairs"} == 0
              unless on (node) (topo_node_findings{code=~"GpuMig|GpuVfio"} or topo_gpu_allocated{pair=""})
            or topo_pair_healthy{reason=~"FabricNotReady|DriverStarting|NicTraining"} == 0
              and on (node) topo_node_condition{condition="PairsOffered"} == 1
              unless on (node) topo_pair_healthy == 1
          )
          unless on (node) (topo_node_findings{code="PairWithheld"} unless on (node) topo_pair_healthy{reason!="PairWithheld"})
          unless on (node) topo_node_findings{code="DriverUpgrade"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} offers no pairs ({{ $labels.reason }})."
          description: "New pods cannot get its GPUs. See `kubectl topo show {{ $labels.node }}`."
          runbook_url: docs/runbook.md#toponodeoffersnopairs
      - alert: TopoGpuDoubleBooked
        expr: max by (node) (topo_node_findings{code="GpuDoubleBooked"})
        labels: {severity: critical}
        annotations:
          summary: >-
            A GPU of {{ $labels.node }} is in two pods.
            {{- range query (printf `max by (namespace, pod) (topo_pod_findings{node=%q, code="GpuDoubleBooked"})` $labels.node) | sortByLabel "pod" }}
            Pod {{ .Labels.namespace }}/{{ .Labels.pod }} holds it.{{ end }}
          description: "`kubectl topo show {{ $labels.node }}` names them. Delete one, and run one GPU allocator on the node."
          runbook_url: docs/runbook.md#topogpudoublebooked
      - alert: TopoLeftoverContainer
        expr: max by (node) (topo_node_findings{code="LeftoverContainer"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            A container of a deleted pod still runs on the GPUs of {{ $labels.node }}.
            {{- range query (printf `max by (namespace, pod) (topo_pod_findings{node=%q, code="PairStillInUse"})` $labels.node) | sortByLabel "pod" }}
            Pod {{ .Labels.namespace }}/{{ .Labels.pod }} waits for them.{{ end }}
          description: "`kubectl topo show {{ $labels.node }}` names it. If it cannot be killed, reboot the node."
          runbook_url: docs/runbook.md#topoleftovercontainer
      - alert: TopoPairDegraded
        expr: >-
          max by (node, gpu, reason) (topo_pair_degraded == 1)
          unless on (node) topo_node_findings{code="DriverUpgrade"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            The pair of GPU {{ $labels.gpu }} of {{ $labels.node }} has a slow or unsteady link ({{ $labels.reason }}).
            {{- range query (printf `max by (namespace, pod) (topo_gpu_allocated{node=%q, gpu=%q})` $labels.node $labels.gpu) | sortByLabel "pod" }}
            Pod {{ .Labels.namespace }}/{{ .Labels.pod }} holds it.{{ end }}
          description: "New pods get this pair last. `kubectl topo doctor {{ $labels.node }}` names the link."
          runbook_url: docs/runbook.md#topopairdegraded
      - alert: TopoGpuThrottled
        expr: max by (node, gpu, reason) (avg_over_time(topo_gpu_throttled{reason!="power"}[10m])) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            GPU {{ $labels.gpu }} of {{ $labels.node }} is throttled ({{ $labels.reason }}).
            {{- range query (printf `max by (namespace, pod) (topo_gpu_allocated{node=%q, gpu=%q})` $labels.node $labels.gpu) | sortByLabel "pod" }}
            Pod {{ .Labels.namespace }}/{{ .Labels.pod }} holds it.{{ end }}
          description: "Run `kubectl topo withhold {{ $labels.node }} {{ $labels.gpu }} --reason throttled`, and check its cooling and power."
          runbook_url: docs/runbook.md#topogputhrottled
      - alert: TopoNicErrors
        expr: >-
          sum by (node, device) (max by (node, device, port) (
            rate(topo_nic_errors_total[5m])
            unless on (node, pair) topo_pair_degraded{reason=~"NicErrors|NicFlapping"}
            unless on (node, pair) topo_pair_withheld
            unless on (node, pair) topo_pair_healthy{reason=~"Nic.*|RepeatedFaults|PairWithheld|DriverUpgrade"}
          )) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.device }} of {{ $labels.node }} keeps losing packets.
            {{- range query (printf `max by (namespace, pod) (topo_nic_errors_total{node=%q, device=%q, pod!=""})` $labels.node $labels.device) | sortByLabel "pod" }}
            Pod {{ .Labels.namespace }}/{{ .Labels.pod }} holds it.{{ end }}
          description: "Check the NIC's cable and switch port. `kubectl topo show {{ $labels.node }}` names its pair."
          runbook_url: docs/runbook.md#toponicerrors
      - alert: TopoAcsRedirect
        expr: max by (node) (topo_node_findings{code="AcsRedirect"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            ACS sends the GPU traffic of {{ $labels.node }} through the CPU.
            {{- range $i, $_ := query (printf `max by (namespace, pod) (topo_pod_findings{node=%q, code="AcsRedirect"})` $labels.node) | sortByLabel "pod" }}
            {{- if lt $i 3 }} It slows pod {{ .Labels.namespace }}/{{ .Labels.pod }}.{{ else if eq $i 3 }} There are more.{{ end }}{{ end }}
          description: "`kubectl topo doctor {{ $labels.node }}` names the ports and the fix."
          runbook_url: docs/runbook.md#topoacsredirect
      # One for each job, and one for a namespace's other pods.
      - alert: TopoRoceInterfaceMissing
        expr: max by (namespace, jobtopology) (topo_pod_findings{code="RoceInterfaceMissing"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Pods in {{ $labels.namespace }} have a RoCE NIC and no interface on it.
            {{- range $i, $_ := query (printf `max by (namespace, pod) (topo_pod_findings{namespace=%q, jobtopology=%q, code="RoceInterfaceMissing"})` $labels.namespace $labels.jobtopology) | sortByLabel "pod" }}
            {{- if lt $i 3 }} Pod {{ .Labels.namespace }}/{{ .Labels.pod }} cannot use RDMA.{{ else if eq $i 3 }} There are more.{{ end }}{{ end }}
          description: "Give them the host's network or a CNI attachment, or set `network.mode: move`."
          runbook_url: docs/runbook.md#toporoceinterfacemissing
      - alert: TopoGpusIdle
        expr: max by (namespace, pod, node) (topo_gpu_utilization_ratio{pod!=""}) < 0.05
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "The GPUs of pod {{ $labels.namespace }}/{{ $labels.pod }} have done nothing for an hour."
          description: "See `kubectl topo top -n {{ $labels.namespace }} pod/{{ $labels.pod }}`."
          runbook_url: docs/runbook.md#topogpusidle
      - alert: TopoJobHung
        expr: max by (namespace, jobtopology, cause, rank, culprit_node) (topo_job_verdict{verdict="Hung"})
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.namespace }}/{{ $labels.jobtopology }} hangs ({{ $labels.cause }}){{ with $labels.culprit_node }} on {{ . }}{{ end }}.
            {{- range query (printf `max by (culprit_pod) (topo_job_verdict{verdict="Hung", namespace=%q, jobtopology=%q, cause=%q, rank=%q, culprit_pod!=""})` $labels.namespace $labels.jobtopology $labels.cause $labels.rank) }}
            The culprit is pod {{ .Labels.culprit_pod }}.{{ end }}
          description: "Run `kubectl topo report -n {{ $labels.namespace }} {{ $labels.jobtopology }}` before you restart it."
          runbook_url: docs/runbook.md#topojobhung
      # Not if each finding has an alert of its own. WorseThanPeers and MixedRates follow from those.
      - alert: TopoJobDegraded
        expr: >-
          max by (namespace, jobtopology) (topo_job_alignment{alignment="Degraded"})
          unless (
            count by (namespace, jobtopology) (topo_pod_findings{code!~"WorseThanPeers|MixedRates"})
            == count by (namespace, jobtopology) (
              topo_pod_findings{code=~"Gpu(Missing|Lost|Xid|UncorrectableError|NeedsRecovery|Resetting|NoDriver|DoubleBooked|LinksMissing)"}
              or topo_pod_findings{code=~"Nic(Down|Missing|NoRdma|Slow|Flapping|Errors)|Pcie(LinkSlow|Errors)"}
              or topo_pod_findings{code=~"DriverHung|DeviceUnreadable|RepeatedFaults|AcsRedirect|RoceInterfaceMissing"}
            )
          )
          unless on (namespace, jobtopology) topo_job_verdict{verdict="Hung"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.namespace }}/{{ $labels.jobtopology }} is degraded.
            {{- range $i, $_ := query (printf `max by (pod, code) (topo_pod_findings{namespace=%q, jobtopology=%q})` $labels.namespace $labels.jobtopology) | sortByLabel "code" | sortByLabel "pod" }}
            {{- if lt $i 3 }} Pod {{ .Labels.pod }} has {{ .Labels.code }}.{{ else if eq $i 3 }} There are more.{{ end }}{{ end }}
          description: "See `kubectl topo job -n {{ $labels.namespace }} {{ $labels.jobtopology }}`."
          runbook_url: docs/runbook.md#topojobdegraded
      - alert: TopoJobMisaligned
        expr: max by (namespace, jobtopology) (topo_job_alignment{alignment="Misaligned"})
        for: 10m
        labels: {severity: info}
        annotations:
          summary: >-
            The devices of {{ $labels.namespace }}/{{ $labels.jobtopology }} do not belong together.
            {{- range $i, $_ := query (printf `max by (pod, code) (topo_pod_findings{namespace=%q, jobtopology=%q})` $labels.namespace $labels.jobtopology) | sortByLabel "code" | sortByLabel "pod" }}
            {{- if lt $i 3 }} Pod {{ .Labels.pod }} has {{ .Labels.code }}.{{ else if eq $i 3 }} There are more.{{ end }}{{ end }}
          description: "See `kubectl topo job -n {{ $labels.namespace }} {{ $labels.jobtopology }}`."
          runbook_url: docs/runbook.md#topojobmisaligned
      - alert: TopoNodesStale
        expr: max(topo_stale_nodes) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Topo's pod is not ready on {{ $value }} of the nodes."
          description: "The column STALE of `kubectl get nodetopologies` names them."
          runbook_url: docs/runbook.md#toponodesstale
      - alert: TopoHasNoLeader
        expr: absent(topo_operator_leader == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No replica of Topo's operator leads, so the views are out of date."
          description: "Read the operator's log."
          runbook_url: docs/runbook.md#topohasnoleader
