# One AMD GPU with its NIC. A real job would use a ROCm image here.
apiVersion: v1
kind: Pod
metadata:
  name: one-pair
spec:
  nodeSelector:
    topo.io/gpu-vendor: amd
  tolerations:
    - {key: amd.com/gpu, operator: Exists}
  terminationGracePeriodSeconds: 0
  containers:
    - name: main
      image: localhost/busybox:demo
      command:
        - sh
        - -c
        - |
          env | grep -E '^(TOPO|NCCL|UCX)_' | sort
          echo devices: /dev/kfd /dev/dri/* /dev/infiniband/*
          exec sleep 1000000
      resources:
        limits:
          topo.io/gpu-nic-pair: 1
