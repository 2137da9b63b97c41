# A job whose pods each claim two pairs. The claim names no rail, so Topo gives all of them the same.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-pairs
spec:
  spec:
    devices:
      requests:
        - name: pairs
          exactly:
            deviceClassName: amd.gpu-nic-pair.topo.io
            count: 2
---
apiVersion: batch/v1
kind: Job
metadata:
  name: two-pairs
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      # RoCE needs an interface on each NIC.
      hostNetwork: true
      tolerations:
        - {key: amd.com/gpu, operator: Exists}
      terminationGracePeriodSeconds: 0
      resourceClaims:
        - {name: pairs, resourceClaimTemplateName: two-pairs}
      containers:
        - name: main
          image: localhost/busybox:demo
          command: [sh, -c, "env | grep -E '^(TOPO|NCCL|UCX)_' | sort; exec sleep 1000000"]
          # For nodes where Topo may not raise the memlock limit.
          securityContext:
            capabilities: {add: [IPC_LOCK]}
          resources:
            claims: [{name: pairs}]
