# A job with two pairs on each of two nodes. Topo gives both pods the same rails.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      # RoCE needs an interface on each NIC.
      hostNetwork: true
      nodeSelector:
        topo.io/gpu-vendor: amd
      tolerations:
        - {key: amd.com/gpu, operator: Exists}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {batch.kubernetes.io/job-name: train}
      terminationGracePeriodSeconds: 0
      containers:
        - name: main
          image: localhost/busybox:demo
          command:
            - sh
            - -c
            - |
              env | grep -E '^(TOPO|NCCL|UCX)_' | sort
              echo rails: $(grep '"rail"' /opt/topo/allocation.json | tr -dc '0-9\n')
              exec sleep 1000000
          # For nodes where Topo may not raise the memlock limit.
          securityContext:
            capabilities: {add: [IPC_LOCK]}
          resources:
            limits:
              topo.io/gpu-nic-pair: 2
