# Two pods of four pairs on InfiniBand, with one rank for each pair. A real job would use a PyTorch
# image here.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: trainer
spec:
  runtimeRef:
    name: torch-distributed
  trainer:
    numNodes: 2
    image: localhost/busybox:demo
    command: [torchrun, --no-python, /opt/topo/bin/topo-exec, python, train.py]
    resourcesPerNode:
      limits:
        topo.io/gpu-nic-pair: 4
  runtimePatches:
    - manager: example.com/placement
      trainingRuntimeSpec:
        template:
          spec:
            replicatedJobs:
              - name: node
                template:
                  spec:
                    template:
                      spec:
                        nodeSelector:
                          topo.io/gpu-vendor: nvidia
                        tolerations:
                          - {key: nvidia.com/gpu, operator: Exists}
