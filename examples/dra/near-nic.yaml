# A pair whose GPU reaches its NIC without crossing the CPU: nothing worse than PXB.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: near-nic
spec:
  spec:
    devices:
      requests:
        - name: pairs
          exactly:
            deviceClassName: gpu-nic-pair.topo.io
            selectors:
              - cel:
                  expression: device.attributes["topo.io"].path in ["PIX", "PXB"]
---
apiVersion: v1
kind: Pod
metadata:
  name: near-nic
spec:
  tolerations:
    - {key: amd.com/gpu, operator: Exists}
    - {key: nvidia.com/gpu, operator: Exists}
  terminationGracePeriodSeconds: 0
  resourceClaims:
    - {name: pairs, resourceClaimTemplateName: near-nic}
  containers:
    - name: main
      image: localhost/busybox:demo
      command: [sh, -c, "env | grep -E '^(TOPO|NCCL|UCX)_' | sort; exec sleep 1000000"]
      resources:
        claims: [{name: pairs}]
