# Four NVIDIA GPUs of one NUMA node, each with its NIC. A real job would use a CUDA image here.
apiVersion: v1
kind: Pod
metadata:
  name: four-pairs
spec:
  nodeSelector:
    topo.io/gpu-vendor: nvidia
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
  terminationGracePeriodSeconds: 0
  containers:
    - name: main
      image: localhost/busybox:demo
      command:
        - sh
        - -c
        - |
          env | grep -E '^(TOPO|NCCL|UCX)_' | sort
          echo devices: /dev/nvidia* /dev/infiniband/*
          exec sleep 1000000
      resources:
        limits:
          topo.io/gpu-nic-pair: 4
