# Helm values for an NVSentinel whose quarantine, drainer, remediation and janitor are already on.
# Helm replaces lists, so add the policies that you have, and the chart's node-not-ready if you want it.
# NVSentinel writes a Node condition named after each policy. Never name one after a condition of Topo's.
global:
  kubernetesObjectMonitor:
    enabled: true
kubernetes-object-monitor:
  policies:
    # Not COMPONENT_RESET: that needs a GPU's UUID, and this monitor's events name only the Node.
    - name: PairNeedsReboot
      enabled: true
      resource: {group: "", version: v1, kind: Node}
      predicate:
        expression: |
          has(resource.status.conditions) && resource.status.conditions.exists(c,
            c.type in ["TopoGpuResetRequired", "TopoRebootRequired"] && c.status == "True")
      healthEvent:
        componentClass: GPU
        isFatal: true
        message: Topo asks for a GPU reset or a reboot
        recommendedAction: RESTART_BM
        errorCode: [TOPO_REBOOT_REQUIRED]
    # Not fatal, since the node's other pairs may work.
    - name: PairNeedsInspection
      enabled: true
      resource: {group: "", version: v1, kind: Node}
      predicate:
        expression: |
          has(resource.status.conditions) && resource.status.conditions.exists(c,
            c.type == "TopoInspectionRequired" && c.status == "True")
      healthEvent:
        componentClass: Node
        isFatal: false
        message: Topo asks for an inspection of a GPU or NIC
        recommendedAction: CONTACT_SUPPORT
        errorCode: [TOPO_INSPECTION_REQUIRED]
