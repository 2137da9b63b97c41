# Two workers of four pairs on InfiniBand, with one rank for each pair. A real job would use an image
# with Open MPI and sshd here.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: solver
spec:
  # As many as a worker has pairs.
  slotsPerWorker: 4
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: launcher
              image: localhost/busybox:demo
              # Only the workers have topo-exec, and only they run it.
              command: [mpirun, --allow-run-as-root, -n, "8", /opt/topo/bin/topo-exec, ./solver]
    Worker:
      replicas: 2
      template:
        spec:
          nodeSelector:
            topo.io/gpu-vendor: nvidia
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists}
          containers:
            - name: worker
              image: localhost/busybox:demo
              resources:
                limits:
                  topo.io/gpu-nic-pair: 4
