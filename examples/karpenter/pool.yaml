# A pool on AWS that scales from zero for pods with pairs. Topo needs startupTaint: topo.io/starting,
# Karpenter the feature gate NodeOverlay, and the EC2NodeClass `efa` the EFA interfaces.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: pairs
spec:
  template:
    metadata:
      labels:
        topo.io/gpu-vendor: nvidia
        topo.io/allocate: "true"
        nvidia.com/gpu.deploy.device-plugin: "false"
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: efa}
      requirements:
        - {key: node.kubernetes.io/instance-type, operator: In, values: [p5.48xlarge]}
      startupTaints:
        - {key: topo.io/starting, effect: NoSchedule}
      # Keeps Karpenter from launching these nodes for pods that ask for nvidia.com/gpu.
      taints:
        - {key: topo.io/gpu-nic-pair, effect: NoSchedule}
  disruption:
    consolidationPolicy: WhenEmpty
    consolidateAfter: 10m
---
apiVersion: karpenter.sh/v1alpha1
kind: NodeOverlay
metadata:
  name: pairs
spec:
  requirements:
    - {key: karpenter.sh/nodepool, operator: In, values: [pairs]}
  capacity:
    topo.io/gpu-nic-pair: 8
