# One quota for pods that ask for nvidia.com/gpu and pods that ask for pairs. Kueue needs the
# transformation in docs/schedulers.md. A real job would use a CUDA image here.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: nvidia
spec:
  # Topo sets this label also on nodes that it only observes.
  nodeLabels:
    topo.io/gpu-vendor: nvidia
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: gpus
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: nvidia
          resources:
            - {name: cpu, nominalQuota: 400}
            - {name: memory, nominalQuota: 4Ti}
            - {name: nvidia.com/gpu, nominalQuota: 32}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: gpus
spec:
  clusterQueue: gpus
---
# This takes 4 of the 32.
apiVersion: batch/v1
kind: Job
metadata:
  name: queued
  labels:
    kueue.x-k8s.io/queue-name: gpus
spec:
  suspend: true
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: localhost/busybox:demo
          command: [cat, /opt/topo/allocation.json]
          resources:
            limits:
              topo.io/gpu-nic-pair: 4
