# A job that has rails 0 to 3 on each of its nodes, whatever else runs there.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: same-rails
spec:
  spec:
    devices:
      requests:
        - name: pairs
          exactly:
            deviceClassName: amd.gpu-nic-pair.topo.io
            count: 4
            selectors:
              - cel:
                  expression: device.attributes["topo.io"].rail <= 3
---
apiVersion: batch/v1
kind: Job
metadata:
  name: same-rails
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
        - {name: pairs, resourceClaimTemplateName: same-rails}
      containers:
        - name: main
          image: localhost/busybox:demo
          command: [sh, -c, "env | grep -E '^(TOPO|NCCL|UCX)_' | sort; exec sleep 1000000"]
          # For nodes where Topo may not raise the memlock limit.
          securityContext:
            capabilities: {add: [IPC_LOCK]}
          resources:
            claims: [{name: pairs}]
