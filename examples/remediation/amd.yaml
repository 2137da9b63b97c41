# Apply this in the namespace of your DeviceConfig, and add the following to that DeviceConfig's spec.
# It takes the place of AMD's own list of conditions, so copy in the entries that you want to keep.
#
#   remediationWorkflow:
#     enable: true
#     config: {name: topo-conditions}
#     maxParallelWorkflows: 1
#     nodeDrainPolicy:
#       force: false
#       ignoreDaemonSets: true
#       ignoreNamespaces: [kube-system, cert-manager, kube-amd-gpu]
#
# The test runs in the image that `testerImage` names there.
apiVersion: v1
kind: ConfigMap
metadata:
  name: topo-conditions
data:
  workflow: |
    - nodeCondition: TopoGpuResetRequired
      workflowTemplate: default-template
      physicalActionNeeded: false
      skipRebootStep: false
      notifyRemediationMessage: Topo asks for a GPU reset, so the node will reboot.
      notifyTestFailureMessage: The GPUs failed their test after the reboot. Inspect the node.
      validationTestsProfile: {framework: RVS, recipe: gst_single, iterations: 1, stopOnFailure: true, timeoutSeconds: 1200}
      recoveryPolicy: {maxAllowedRunsPerWindow: 2, windowSize: 24h}
    - nodeCondition: TopoRebootRequired
      workflowTemplate: default-template
      physicalActionNeeded: false
      skipRebootStep: false
      notifyRemediationMessage: Topo asks for a reboot, so the node will reboot.
      notifyTestFailureMessage: The GPUs failed their test after the reboot. Inspect the node.
      validationTestsProfile: {framework: RVS, recipe: gst_single, iterations: 1, stopOnFailure: true, timeoutSeconds: 1200}
      recoveryPolicy: {maxAllowedRunsPerWindow: 2, windowSize: 24h}
