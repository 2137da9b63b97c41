# A master and a worker of four pairs on InfiniBand, with one rank for each pair. A real job would
# use a PyTorch image here.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: pytorch
spec:
  pytorchReplicaSpecs:
    Master: &replica
      replicas: 1
      template:
        spec:
          nodeSelector:
            topo.io/gpu-vendor: nvidia
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists}
          containers:
            - name: pytorch
              image: localhost/busybox:demo
              command: [torchrun, --no-python, /opt/topo/bin/topo-exec, python, train.py]
              resources:
                limits:
                  topo.io/gpu-nic-pair: 4
    Worker: *replica
