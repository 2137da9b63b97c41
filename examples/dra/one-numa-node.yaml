# Four pairs on one NUMA node. The pod waits until some node has them free.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: one-numa-node
spec:
  spec:
    devices:
      requests:
        - name: pairs
          exactly:
            deviceClassName: gpu-nic-pair.topo.io
            count: 4
            selectors:
              # Not on machines that hide their NUMA nodes.
              - cel:
                  expression: device.attributes["topo.io"].numaNode >= 0
      constraints:
        - matchAttribute: topo.io/numaNode
---
apiVersion: v1
kind: Pod
metadata:
  name: one-numa-node
spec:
  tolerations:
    - {key: amd.com/gpu, operator: Exists}
    - {key: nvidia.com/gpu, operator: Exists}
  terminationGracePeriodSeconds: 0
  resourceClaims:
    - {name: pairs, resourceClaimTemplateName: one-numa-node}
  containers:
    - name: main
      image: localhost/busybox:demo
      command: [sh, -c, "env | grep -E '^(TOPO|NCCL|UCX)_' | sort; exec sleep 1000000"]
      resources:
        claims: [{name: pairs}]
