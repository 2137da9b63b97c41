# For `promtool test rules`. Each case lists all of an alert's firings, so its other series must stay quiet.
# The node `bad` has faults under pods, `empty` has them under none, and `good` has what only looks like one.
# Two values of `instance` are two of Topo's pods during a rollout.
rule_files: [../../charts/topo/monitoring/rules.yaml]
tests:
  - name: a fault gives one alert, whoever holds the device
    interval: 1m
    input_series:
      - {series: 'topo_pair_healthy{node="bad", gpu="a", reason="GpuXid", instance="old"}', values: 0x70}
      - {series: 'topo_pair_healthy{node="bad", gpu="a", reason="GpuXid", instance="new"}', values: 0x70}
      - {series: 'topo_pair_healthy{node="bad", gpu="b", reason="NicDown"}', values: 0x70}
      - {series: 'topo_pair_healthy{node="bad", gpu="c", reason=""}', values: 1x70}
      - {series: 'topo_pair_healthy{node="bad", gpu="d", reason="PairWithheld"}', values: 0x70}
      - {series: 'topo_node_findings{node="bad", code="GpuXid"}', values: 1x70}
      - {series: 'topo_remedy_required{node="bad", device="a", remedy="GpuReset", reason="GpuXid"}', values: 1x70}
      - {series: 'topo_remedy_required{node="bad", device="n", remedy="Inspection", reason="NicDown"}', values: 1x70}
      - {series: 'topo_gpu_allocated{node="bad", gpu="a", namespace="ml", pod="p", container="one", instance="old"}', values: 1x70}
      - {series: 'topo_gpu_allocated{node="bad", gpu="a", namespace="ml", pod="p", container="one", instance="new"}', values: 1x70}
      - {series: 'topo_gpu_allocated{node="bad", gpu="a", namespace="ml", pod="p", container="two", instance="new"}', values: 1x70}
      - {series: 'topo_gpu_allocated{node="bad", gpu="a", namespace="web", pod="q"}', values: 1x70}
      - {series: 'topo_gpu_allocated{node="bad", gpu="b", namespace="ml", pod="r"}', values: 1x70}
      - {series: 'topo_gpu_allocated{node="bad", gpu="c", namespace="ml", pod="unhurt"}', values: 1x70}
      - {series: 'topo_pair_healthy{node="empty", gpu="a", reason="GpuLost"}', values: 0x70}
      - {series: 'topo_pair_healthy{node="empty", gpu="b", reason="NicFlapping"}', values: 0x70}
      - {series: 'topo_gpu_allocated{node="empty", gpu="a", namespace="ml", pod="evicted"}', values: 1x67 stale}
      - {series: 'topo_node_findings{node="mig", code="GpuLost"}', values: 1x70}
      - {series: 'topo_remedy_required{node="mig", device="a", remedy="Reboot", reason="GpuLost"}', values: 1x70}
      - {series: 'topo_pod_findings{node="mig", code="GpuLost", namespace="ml", pod="s"}', values: 1x70}
      - {series: 'topo_node_findings{node="mig-empty", code="GpuXid"}', values: 1x70}
      - {series: 'topo_pair_healthy{node="good", gpu="a", reason="GpuHeldElsewhere"}', values: 0x70}
      - {series: 'topo_pair_healthy{node="good", gpu="b", reason="NicTraining"}', values: 0x70}
      - {series: 'topo_pair_healthy{node="good", gpu="c", reason=""}', values: 1x70}
      - {series: 'topo_node_findings{node="good", code="GpuMig"}', values: 1x70}
      - {series: 'topo_pair_healthy{node="withheld", gpu="a", reason="PairWithheld"}', values: 0x70}
      - {series: 'topo_node_findings{node="withheld", code="PairWithheld"}', values: 1x70}
      - {series: 'topo_pair_healthy{node="withheld", gpu="b", reason="GpuXid"}', values: 0x70}
      - {series: 'topo_pair_withheld{node="withheld", gpu="a"}', values: 1x70}
      - {series: 'topo_pair_withheld{node="withheld", gpu="b"}', values: 1x70}
      - {series: 'topo_pair_withheld{node="withheld", gpu="c"}', values: 1x70}
      - {series: 'topo_pair_healthy{node="withheld", gpu="c", reason="NicDown"}', values: 0x70}
      - {series: 'topo_node_findings{node="withheld-mig", code="PairWithheld"}', values: 1x70}
      - {series: 'topo_node_findings{node="withheld-mig", code="GpuXid"}', values: 1x70}
      - {series: 'topo_remedy_required{node="withheld", device="n", remedy="Inspection", reason="RepeatedFaults"}', values: 1x70}
      - {series: 'topo_node_findings{node="upgrade", code="DriverUpgrade"}', values: 1x70}
      - {series: 'topo_node_findings{node="upgrade", code="GpuLost"}', values: 1x70}
      - {series: 'topo_pair_healthy{node="upgrade", gpu="a", reason="GpuNoDriver"}', values: 0x70}
      - {series: 'topo_pair_healthy{node="upgrade", gpu="b", reason="NicNoRdma"}', values: 0x70}
    alert_rule_test:
      - eval_time: 68m
        alertname: TopoGpuFault
        exp_alerts:
          - exp_labels: {severity: critical, node: bad, gpu: a, reason: GpuXid}
            exp_annotations:
              summary: GPU a of bad has the fault GpuXid. Pod ml/p holds it. Pod web/q holds it.
              description: The remedy is GpuReset. Its pair is out of service, and the node's others go on. See `kubectl topo show bad`.
              runbook_url: docs/runbook.md#topogpufault
          - exp_labels: {severity: critical, node: empty, gpu: a, reason: GpuLost}
            exp_annotations:
              summary: GPU a of empty has the fault GpuLost.
              description: Its pair is out of service, and the node's others go on. See `kubectl topo show empty`.
              runbook_url: docs/runbook.md#topogpufault
      - eval_time: 68m
        alertname: TopoNicFault
        exp_alerts:
          - exp_labels: {severity: critical, node: bad, gpu: b, reason: NicDown}
            exp_annotations:
              summary: The NIC of GPU b of bad has the fault NicDown. Pod ml/r holds it.
              description: The remedy is Inspection. Its pair is out of service, and the node's others go on. See `kubectl topo show bad`.
              runbook_url: docs/runbook.md#toponicfault
          - exp_labels: {severity: critical, node: empty, gpu: b, reason: NicFlapping}
            exp_annotations:
              summary: The NIC of GPU b of empty has the fault NicFlapping.
              description: Its pair is out of service, and the node's others go on. See `kubectl topo show empty`.
              runbook_url: docs/runbook.md#toponicfault
      - eval_time: 68m
        alertname: TopoUnpairedGpuFault
        exp_alerts:
          - exp_labels: {severity: critical, node: mig, code: GpuLost}
            exp_annotations:
              summary: A GPU of mig has the fault GpuLost. Pod ml/s holds it.
              description: The remedy is Reboot. `kubectl topo show mig` names the GPU.
              runbook_url: docs/runbook.md#topounpairedgpufault
          - exp_labels: {severity: critical, node: mig-empty, code: GpuXid}
            exp_annotations:
              summary: A GPU of mig-empty has the fault GpuXid.
              description: "`kubectl topo show mig-empty` names the GPU."
              runbook_url: docs/runbook.md#topounpairedgpufault
      - {eval_time: 68m, alertname: TopoRemedyRequired}
  - name: a lasting fault that no other alert reports
    interval: 1m
    input_series:
      - {series: 'topo_remedy_required{node="bad", device="a", remedy="Inspection", reason="RepeatedFaults"}', values: 1x70}
      - {series: 'topo_remedy_required{node="bad", device="nic-b", remedy="Inspection", reason="RepeatedFaults"}', values: 1x70}
      - {series: 'topo_pair_healthy{node="bad", gpu="a", reason="RepeatedFaults"}', values: 0x70}
      - {series: 'topo_pair_healthy{node="bad", gpu="b", reason="RepeatedFaults"}', values: 0x70}
      - {series: 'topo_pair_healthy{node="bad", gpu="c", reason="PairWithheld"}', values: 0x70}
      - {series: 'topo_pair_healthy{node="bad", gpu="d", reason=""}', values: 1x70}
      - {series: 'topo_gpu_allocated{node="bad", gpu="a", namespace="ml", pod="p"}', values: 1x70}
      - {series: 'topo_nic_transmit_bytes_total{node="bad", nic="nic-b", namespace="ml", pod="q"}', values: 1x70}
      - {series: 'topo_remedy_required{node="empty", device="a", remedy="Inspection", reason="RepeatedFaults"}', values: 1x70}
      - {series: 'topo_pair_healthy{node="empty", gpu="a", reason="RepeatedFaults"}', values: 0x70}
      - {series: 'topo_node_findings{node="empty", code="GpuXid"}', values: 1x70}
      - {series: 'topo_remedy_required{node="degraded", device="n", remedy="Inspection", reason="NicDown"}', values: 1x70}
      - {series: 'topo_pair_degraded{node="degraded", gpu="a", reason="NicDown"}', values: 1x70}
      - {series: 'topo_remedy_required{node="upgrade", device="a", remedy="Inspection", reason="RepeatedFaults"}', values: 1x70}
      - {series: 'topo_node_findings{node="upgrade", code="DriverUpgrade"}', values: 1x70}
    alert_rule_test:
      - eval_time: 68m
        alertname: TopoRemedyRequired
        exp_alerts:
          - exp_labels: {severity: warning, node: bad, device: a, remedy: Inspection, reason: RepeatedFaults}
            exp_annotations:
              summary: a of bad has the lasting fault RepeatedFaults. Pod ml/p holds it.
              description: The remedy is Inspection. `kubectl topo show bad` has the device's history.
              runbook_url: docs/runbook.md#toporemedyrequired
          - exp_labels: {severity: warning, node: bad, device: nic-b, remedy: Inspection, reason: RepeatedFaults}
            exp_annotations:
              summary: nic-b of bad has the lasting fault RepeatedFaults. Pod ml/q holds it.
              description: The remedy is Inspection. `kubectl topo show bad` has the device's history.
              runbook_url: docs/runbook.md#toporemedyrequired
          - exp_labels: {severity: warning, node: empty, device: a, remedy: Inspection, reason: RepeatedFaults}
            exp_annotations:
              summary: a of empty has the lasting fault RepeatedFaults.
              description: The remedy is Inspection. `kubectl topo show empty` has the device's history.
              runbook_url: docs/runbook.md#toporemedyrequired
      - {eval_time: 68m, alertname: TopoUnpairedGpuFault}
      - {eval_time: 68m, alertname: TopoGpuFault}
  - name: evictions
    interval: 1m
    input_series:
      - {series: 'topo_remediation_breaker_open', values: 0x20 1x50}
      - {series: 'topo_evictions_blocked{namespace="ml", pod="p", node="bad", reason="Breaker"}', values: _x30 1x40}
      - {series: 'topo_evictions_blocked{namespace="ml", pod="q", node="bad", reason="DisruptionBudget"}', values: 1x70}
      - {series: 'topo_evictions_blocked{namespace="ml", pod="brief", node="good", reason="Limit"}', values: _x60 1x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: TopoRemediationBreakerOpen}
      - eval_time: 25m
        alertname: TopoRemediationBreakerOpen
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Several nodes got faults at once, so Topo has stopped evicting pods for faults.
              description: Look for a common cause, such as a switch or a driver, and then close the breaker.
              runbook_url: docs/runbook.md#toporemediationbreakeropen
      - eval_time: 68m
        alertname: TopoRemediationBreakerOpen
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Several nodes got faults at once, so Topo has stopped evicting pods for faults. Pod ml/p waits.
              description: Look for a common cause, such as a switch or a driver, and then close the breaker.
              runbook_url: docs/runbook.md#toporemediationbreakeropen
      - eval_time: 68m
        alertname: TopoEvictionBlocked
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, pod: q, node: bad, reason: DisruptionBudget}
            exp_annotations:
              summary: Topo cannot evict pod ml/q from bad (DisruptionBudget).
              description: It holds a faulty pair or holds up a driver upgrade. See `kubectl topo show bad`.
              runbook_url: docs/runbook.md#topoevictionblocked
  - name: a node offers no pairs
    interval: 1m
    input_series:
      - {series: 'topo_node_condition{node="bad", condition="PairsOffered", reason="NotRegistered"}', values: 0x70}
      - {series: 'topo_node_findings{node="bad", code="PairWithheld"}', values: 1x70}
      - {series: 'topo_pair_healthy{node="bad", gpu="a", reason="PairWithheld"}', values: 0x70}
      - {series: 'topo_pair_healthy{node="bad", gpu="b", reason=""}', values: 1x70}
      - {series: 'topo_node_condition{node="no-driver", condition="PairsOffered", reason="NoPairs"}', values: 0x70}
      - {series: 'topo_node_condition{node="fabric", condition="PairsOffered", reason="Registered"}', values: 1x70}
      - {series: 'topo_pair_healthy{node="fabric", gpu="a", reason="FabricNotReady"}', values: 0x70}
      - {series: 'topo_node_condition{node="good", condition="PairsOffered", reason="Registered"}', values: 1x70}
      - {series: 'topo_pair_healthy{node="good", gpu="a", reason="FabricNotReady"}', values: 0x70}
      - {series: 'topo_pair_healthy{node="good", gpu="b", reason=""}', values: 1x70}
      - {series: 'topo_node_condition{node="booting", condition="PairsOffered", reason="NotRegistered"}', values: _x60 0x10}
      - {series: 'topo_node_condition{node="cpu", condition="PairsOffered", reason="NoGpus"}', values: 0x70}
      - {series: 'topo_node_condition{node="cpu", condition="CpuSetEnforced", reason="NoPairs"}', values: 0x70}
      - {series: 'topo_node_condition{node="off", condition="PairsOffered", reason="Disabled"}', values: 0x70}
      - {series: 'topo_node_condition{node="unlabelled", condition="PairsOffered", reason="AwaitingLabel"}', values: 0x70}
      - {series: 'topo_node_condition{node="observer", condition="PairsOffered", reason="OtherAllocator"}', values: 0x70}
      - {series: 'topo_pair_healthy{node="observer", gpu="a", reason="FabricNotReady"}', values: 0x70}
      - {series: 'topo_node_condition{node="vendor", condition="PairsOffered", reason="NoPairs"}', values: 0x70}
      - {series: 'topo_gpu_allocated{node="vendor", gpu="a", namespace="ml", pod="p"}', values: 1x70}
      - {series: 'topo_node_condition{node="mig", condition="PairsOffered", reason="NoPairs"}', values: 0x70}
      - {series: 'topo_node_findings{node="mig", code="GpuMig"}', values: 1x70}
      - {series: 'topo_node_condition{node="upgrade", condition="PairsOffered", reason="NoPairs"}', values: 0x70}
      - {series: 'topo_node_findings{node="upgrade", code="DriverUpgrade"}', values: 1x70}
      - {series: 'topo_node_condition{node="withheld", condition="PairsOffered", reason="NotRegistered"}', values: 0x70}
      - {series: 'topo_node_findings{node="withheld", code="PairWithheld"}', values: 1x70}
      - {series: 'topo_pair_healthy{node="withheld", gpu="a", reason="PairWithheld"}', values: 0x70}
    alert_rule_test:
      - eval_time: 68m
        alertname: TopoNodeOffersNoPairs
        exp_alerts:
          - exp_labels: {severity: warning, node: bad, reason: NotRegistered}
            exp_annotations:
              summary: bad offers no pairs (NotRegistered).
              description: New pods cannot get its GPUs. See `kubectl topo show bad`.
              runbook_url: docs/runbook.md#toponodeoffersnopairs
          - exp_labels: {severity: warning, node: no-driver, reason: NoPairs}
            exp_annotations:
              summary: no-driver offers no pairs (NoPairs).
              description: New pods cannot get its GPUs. See `kubectl topo show no-driver`.
              runbook_url: docs/runbook.md#toponodeoffersnopairs
          - exp_labels: {severity: warning, node: fabric, reason: FabricNotReady}
            exp_annotations:
              summary: fabric offers no pairs (FabricNotReady).
              description: New pods cannot get its GPUs. See `kubectl topo show fabric`.
              runbook_url: docs/runbook.md#toponodeoffersnopairs
  - name: two pods on one GPU
    interval: 1m
    input_series:
      - {series: 'topo_node_findings{node="bad", code="GpuDoubleBooked"}', values: _x68 1x2}
      - {series: 'topo_node_findings{node="empty", code="GpuDoubleBooked"}', values: _x68 1x2}
      - {series: 'topo_pod_findings{node="bad", code="GpuDoubleBooked", namespace="ml", pod="p"}', values: 1x70}
      - {series: 'topo_pod_findings{node="bad", code="GpuDoubleBooked", namespace="web", pod="q"}', values: 1x70}
      - {series: 'topo_node_findings{node="bad", code="LeftoverContainer"}', values: 1x70}
      - {series: 'topo_node_findings{node="empty", code="LeftoverContainer"}', values: 1x70}
      - {series: 'topo_node_findings{node="good", code="LeftoverContainer"}', values: _x65 1x5}
      - {series: 'topo_pod_findings{node="bad", code="PairStillInUse", namespace="ml", pod="r"}', values: 1x70}
    alert_rule_test:
      - {eval_time: 60m, alertname: TopoGpuDoubleBooked}
      - eval_time: 68m
        alertname: TopoGpuDoubleBooked
        exp_alerts:
          - exp_labels: {severity: critical, node: bad}
            exp_annotations:
              summary: A GPU of bad is in two pods. Pod ml/p holds it. Pod web/q holds it.
              description: "`kubectl topo show bad` names them. Delete one, and run one GPU allocator on the node."
              runbook_url: docs/runbook.md#topogpudoublebooked
          - exp_labels: {severity: critical, node: empty}
            exp_annotations:
              summary: A GPU of empty is in two pods.
              description: "`kubectl topo show empty` names them. Delete one, and run one GPU allocator on the node."
              runbook_url: docs/runbook.md#topogpudoublebooked
      - eval_time: 68m
        alertname: TopoLeftoverContainer
        exp_alerts:
          - exp_labels: {severity: warning, node: bad}
            exp_annotations:
              summary: A container of a deleted pod still runs on the GPUs of bad. Pod ml/r waits for them.
              description: "`kubectl topo show bad` names it. If it cannot be killed, reboot the node."
              runbook_url: docs/runbook.md#topoleftovercontainer
          - exp_labels: {severity: warning, node: empty}
            exp_annotations:
              summary: A container of a deleted pod still runs on the GPUs of empty.
              description: "`kubectl topo show empty` names it. If it cannot be killed, reboot the node."
              runbook_url: docs/runbook.md#topoleftovercontainer
  - name: slow devices
    interval: 1m
    input_series:
      - {series: 'topo_gpu_allocated{node="bad", gpu="a", namespace="ml", pod="p"}', values: 1x70}
      - {series: 'topo_pair_degraded{node="bad", pair="x", gpu="a", reason="PcieLinkSlow", instance="old"}', values: 1x70}
      - {series: 'topo_pair_degraded{node="bad", pair="x", gpu="a", reason="PcieLinkSlow", instance="new"}', values: 1x70}
      - {series: 'topo_pair_degraded{node="empty", pair="x", gpu="a", reason="PcieLinkSlow"}', values: 1x70}
      - {series: 'topo_pair_degraded{node="good", pair="x", gpu="a", reason="NicSlow"}', values: _x60 1x10}
      - {series: 'topo_pair_degraded{node="upgrade", pair="x", gpu="a", reason="NicSlow"}', values: 1x70}
      - {series: 'topo_node_findings{node="upgrade", code="DriverUpgrade"}', values: 1x70}
      - {series: 'topo_gpu_throttled{node="bad", gpu="a", reason="thermal"}', values: 1x70}
      - {series: 'topo_gpu_throttled{node="empty", gpu="a", reason="thermal"}', values: 1x70}
      - {series: 'topo_gpu_throttled{node="good", gpu="a", reason="power"}', values: 1x70}
      - {series: 'topo_gpu_throttled{node="good", gpu="b", reason="thermal"}', values: 0x65 1x2}
      - {series: 'topo_nic_errors_total{node="bad", pair="x", device="mlx5_0", namespace="ml", pod="p"}', values: 0+600x70}
      - {series: 'topo_nic_errors_total{node="empty", pair="x", device="mlx5_0"}', values: 0+600x70}
      - {series: 'topo_nic_errors_total{node="good", pair="x", device="mlx5_0", instance="old"}', values: 9000+40x70}
      - {series: 'topo_nic_errors_total{node="good", pair="x", device="mlx5_0", instance="new"}', values: 9000+40x70}
      - {series: 'topo_nic_errors_total{node="degraded", pair="x", device="mlx5_0"}', values: 0+600x70}
      - {series: 'topo_pair_degraded{node="degraded", pair="x", gpu="a", reason="NicErrors"}', values: _x60 1x10}
      - {series: 'topo_nic_errors_total{node="withheld", pair="x", device="mlx5_0"}', values: 0+600x70}
      - {series: 'topo_pair_healthy{node="withheld", pair="x", gpu="a", reason="PairWithheld"}', values: 0x70}
      - {series: 'topo_node_findings{node="bad", code="AcsRedirect"}', values: 16x70}
      - {series: 'topo_node_findings{node="empty", code="AcsRedirect"}', values: 16x70}
      - {series: 'topo_node_findings{node="good", code="AcsRedirect"}', values: _x60 16x10}
      - {series: 'topo_pod_findings{node="bad", code="AcsRedirect", namespace="ml", pod="p"}', values: 1x70}
    alert_rule_test:
      - eval_time: 68m
        alertname: TopoPairDegraded
        exp_alerts:
          - exp_labels: {severity: warning, node: bad, gpu: a, reason: PcieLinkSlow}
            exp_annotations:
              summary: The pair of GPU a of bad has a slow or unsteady link (PcieLinkSlow). Pod ml/p holds it.
              description: New pods get this pair last. `kubectl topo doctor bad` names the link.
              runbook_url: docs/runbook.md#topopairdegraded
          - exp_labels: {severity: warning, node: empty, gpu: a, reason: PcieLinkSlow}
            exp_annotations:
              summary: The pair of GPU a of empty has a slow or unsteady link (PcieLinkSlow).
              description: New pods get this pair last. `kubectl topo doctor empty` names the link.
              runbook_url: docs/runbook.md#topopairdegraded
      - eval_time: 68m
        alertname: TopoGpuThrottled
        exp_alerts:
          - exp_labels: {severity: warning, node: bad, gpu: a, reason: thermal}
            exp_annotations:
              summary: GPU a of bad is throttled (thermal). Pod ml/p holds it.
              description: Run `kubectl topo withhold bad a --reason throttled`, and check its cooling and power.
              runbook_url: docs/runbook.md#topogputhrottled
          - exp_labels: {severity: warning, node: empty, gpu: a, reason: thermal}
            exp_annotations:
              summary: GPU a of empty is throttled (thermal).
              description: Run `kubectl topo withhold empty a --reason throttled`, and check its cooling and power.
              runbook_url: docs/runbook.md#topogputhrottled
      - eval_time: 68m
        alertname: TopoNicErrors
        exp_alerts:
          - exp_labels: {severity: warning, node: bad, device: mlx5_0}
            exp_annotations:
              summary: mlx5_0 of bad keeps losing packets. Pod ml/p holds it.
              description: Check the NIC's cable and switch port. `kubectl topo show bad` names its pair.
              runbook_url: docs/runbook.md#toponicerrors
          - exp_labels: {severity: warning, node: empty, device: mlx5_0}
            exp_annotations:
              summary: mlx5_0 of empty keeps losing packets.
              description: Check the NIC's cable and switch port. `kubectl topo show empty` names its pair.
              runbook_url: docs/runbook.md#toponicerrors
      - eval_time: 68m
        alertname: TopoAcsRedirect
        exp_alerts:
          - exp_labels: {severity: warning, node: bad}
            exp_annotations:
              summary: ACS sends the GPU traffic of bad through the CPU. It slows pod ml/p.
              description: "`kubectl topo doctor bad` names the ports and the fix."
              runbook_url: docs/runbook.md#topoacsredirect
          - exp_labels: {severity: warning, node: empty}
            exp_annotations:
              summary: ACS sends the GPU traffic of empty through the CPU.
              description: "`kubectl topo doctor empty` names the ports and the fix."
              runbook_url: docs/runbook.md#topoacsredirect
  - name: jobs
    interval: 1m
    input_series:
      - {series: 'topo_job_alignment{namespace="ml", jobtopology="job-a", alignment="Misaligned"}', values: 1x70}
      - {series: 'topo_pod_findings{namespace="ml", jobtopology="job-a", pod="a-1", code="RailsDiffer"}', values: 1x70}
      - {series: 'topo_job_alignment{namespace="ml", jobtopology="job-b", alignment="Misaligned"}', values: 1x70}
      - {series: 'topo_job_alignment{namespace="ml", jobtopology="job-good", alignment="Aligned"}', values: 1x70}
      - {series: 'topo_job_alignment{namespace="ml", jobtopology="job-c", alignment="Degraded"}', values: 1x70}
      - {series: 'topo_pod_findings{namespace="ml", jobtopology="job-c", pod="c-0", code="AcsRedirect"}', values: 1x70}
      - {series: 'topo_pod_findings{namespace="ml", jobtopology="job-c", pod="c-1", code="PairFaulted"}', values: 1x70}
      - {series: 'topo_job_alignment{namespace="ml", jobtopology="job-d", alignment="Degraded"}', values: 1x70}
      - {series: 'topo_job_alignment{namespace="ml", jobtopology="job-slow", alignment="Degraded"}', values: 1x70}
      - {series: 'topo_pod_findings{namespace="ml", jobtopology="job-slow", pod="slow-0", code="NicSlow"}', values: 1x70}
      - {series: 'topo_pod_findings{namespace="ml", jobtopology="job-slow", pod="slow-0", code="WorseThanPeers"}', values: 1x70}
      - {series: 'topo_job_alignment{namespace="ml", jobtopology="job-roce", alignment="Degraded"}', values: 1x70}
      - {series: 'topo_pod_findings{namespace="ml", jobtopology="job-roce", pod="roce-0", code="RoceInterfaceMissing"}', values: 1x70}
      - {series: 'topo_pod_findings{namespace="ml", jobtopology="job-roce", pod="roce-1", code="RoceInterfaceMissing"}', values: 1x70}
      - {series: 'topo_pod_findings{namespace="ml", jobtopology="job-roce", pod="roce-2", code="RoceInterfaceMissing"}', values: 1x70}
      - {series: 'topo_pod_findings{namespace="ml", jobtopology="job-roce", pod="roce-3", code="RoceInterfaceMissing"}', values: 1x70}
      - {series: 'topo_pod_findings{namespace="ml", jobtopology="job-roce", pod="roce-4", code="RoceInterfaceMissing"}', values: 1x70}
      - {series: 'topo_pod_findings{namespace="ml", jobtopology="", pod="lone", code="RoceInterfaceMissing"}', values: 1x70}
      - {series: 'topo_job_alignment{namespace="ml", jobtopology="job-hung", alignment="Degraded"}', values: 1x70}
      - {series: 'topo_job_verdict{namespace="ml", jobtopology="job-hung", verdict="Hung", cause="RankAbsent", rank="3", culprit_pod="hung-3", culprit_node="bad"}', values: 1x70}
      - {series: 'topo_job_verdict{namespace="ml", jobtopology="job-silent", verdict="Hung", cause="LinksSilent"}', values: 1x70}
      - {series: 'topo_job_verdict{namespace="ml", jobtopology="job-good", verdict="Waiting", cause="RankAbsent", rank="0", culprit_node="good"}', values: 1x70}
      - {series: 'topo_gpu_utilization_ratio{node="bad", gpu="a", namespace="ml", pod="idle"}', values: 0x70}
      - {series: 'topo_gpu_utilization_ratio{node="good", gpu="a", namespace="ml", pod="half"}', values: 0x70}
      - {series: 'topo_gpu_utilization_ratio{node="good", gpu="b", namespace="ml", pod="half"}', values: 1x70}
      - {series: 'topo_gpu_utilization_ratio{node="good", gpu="c"}', values: 0x70}
    alert_rule_test:
      - eval_time: 68m
        alertname: TopoJobMisaligned
        exp_alerts:
          - exp_labels: {severity: info, namespace: ml, jobtopology: job-a}
            exp_annotations:
              summary: The devices of ml/job-a do not belong together. Pod a-1 has RailsDiffer.
              description: See `kubectl topo job -n ml job-a`.
              runbook_url: docs/runbook.md#topojobmisaligned
          - exp_labels: {severity: info, namespace: ml, jobtopology: job-b}
            exp_annotations:
              summary: The devices of ml/job-b do not belong together.
              description: See `kubectl topo job -n ml job-b`.
              runbook_url: docs/runbook.md#topojobmisaligned
      - eval_time: 68m
        alertname: TopoJobDegraded
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, jobtopology: job-c}
            exp_annotations:
              summary: ml/job-c is degraded. Pod c-0 has AcsRedirect. Pod c-1 has PairFaulted.
              description: See `kubectl topo job -n ml job-c`.
              runbook_url: docs/runbook.md#topojobdegraded
          - exp_labels: {severity: warning, namespace: ml, jobtopology: job-d}
            exp_annotations:
              summary: ml/job-d is degraded.
              description: See `kubectl topo job -n ml job-d`.
              runbook_url: docs/runbook.md#topojobdegraded
      - {eval_time: 4m, alertname: TopoRoceInterfaceMissing}
      - eval_time: 68m
        alertname: TopoRoceInterfaceMissing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, jobtopology: job-roce}
            exp_annotations:
              summary: Pods in ml have a RoCE NIC and no interface on it. Pod ml/roce-0 cannot use RDMA. Pod ml/roce-1 cannot use RDMA. Pod ml/roce-2 cannot use RDMA. There are more.
              description: "Give them the host's network or a CNI attachment, or set `network.mode: move`."
              runbook_url: docs/runbook.md#toporoceinterfacemissing
          - exp_labels: {severity: warning, namespace: ml}
            exp_annotations:
              summary: Pods in ml have a RoCE NIC and no interface on it. Pod ml/lone cannot use RDMA.
              description: "Give them the host's network or a CNI attachment, or set `network.mode: move`."
              runbook_url: docs/runbook.md#toporoceinterfacemissing
      - eval_time: 68m
        alertname: TopoJobHung
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ml, jobtopology: job-hung, cause: RankAbsent, rank: "3", culprit_node: bad}
            exp_annotations:
              summary: ml/job-hung hangs (RankAbsent) on bad. The culprit is pod hung-3.
              description: Run `kubectl topo report -n ml job-hung` before you restart it.
              runbook_url: docs/runbook.md#topojobhung
          - exp_labels: {severity: critical, namespace: ml, jobtopology: job-silent, cause: LinksSilent}
            exp_annotations:
              summary: ml/job-silent hangs (LinksSilent).
              description: Run `kubectl topo report -n ml job-silent` before you restart it.
              runbook_url: docs/runbook.md#topojobhung
      - {eval_time: 50m, alertname: TopoGpusIdle}
      - eval_time: 68m
        alertname: TopoGpusIdle
        exp_alerts:
          - exp_labels: {severity: info, node: bad, namespace: ml, pod: idle}
            exp_annotations:
              summary: The GPUs of pod ml/idle have done nothing for an hour.
              description: See `kubectl topo top -n ml pod/idle`.
              runbook_url: docs/runbook.md#topogpusidle
  - name: Topo itself
    interval: 1m
    input_series:
      - {series: 'topo_stale_nodes', values: 0x30 2x40}
      - {series: 'topo_operator_leader', values: 1x40 0x30}
    alert_rule_test:
      - {eval_time: 30m, alertname: TopoNodesStale}
      - eval_time: 68m
        alertname: TopoNodesStale
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Topo's pod is not ready on 2 of the nodes.
              description: The column STALE of `kubectl get nodetopologies` names them.
              runbook_url: docs/runbook.md#toponodesstale
      - {eval_time: 30m, alertname: TopoHasNoLeader}
      - eval_time: 68m
        alertname: TopoHasNoLeader
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No replica of Topo's operator leads, so the views are out of date.
              description: Read the operator's log.
              runbook_url: docs/runbook.md#topohasnoleader
