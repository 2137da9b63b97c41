# Has medik8s's Self Node Remediation reboot a node, WITHOUT a drain, when Topo asks for a GPU reset or a reboot.
# TopoInspectionRequired is left out, since a reboot does not mend it.
apiVersion: remediation.medik8s.io/v1alpha1
kind: NodeHealthCheck
metadata:
  name: topo
spec:
  selector:
    matchExpressions:
      - {key: topo.io/gpu-vendor, operator: Exists}
  # Rounded up, so a pool of fewer than four nodes is never rebooted.
  minHealthy: 75%
  unhealthyConditions:
    - {type: TopoGpuResetRequired, status: "True", duration: 5m}
    - {type: TopoRebootRequired, status: "True", duration: 5m}
  remediationTemplate:
    apiVersion: self-node-remediation.medik8s.io/v1alpha1
    kind: SelfNodeRemediationTemplate
    name: self-node-remediation-automatic-strategy-template
    # Where Self Node Remediation is installed.
    namespace: openshift-workload-availability
