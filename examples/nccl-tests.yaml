# An all-reduce of nccl-tests on two NVIDIA nodes, with four pairs on each and one rank for each pair.
# It needs Kubeflow's MPI Operator, and on RoCE network.mode ipvlan or move. docs/schedulers.md says
# what the image must contain. This example has never run on GPUs.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: nccl-tests
spec:
  # The number of pairs in each worker.
  slotsPerWorker: 4
  launcherCreationPolicy: WaitForWorkersReady
  runPolicy:
    # Frees the pairs when the test ends, and keeps the launcher's log.
    cleanPodPolicy: Running
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: launcher
              image: REGISTRY/nccl-tests
              # MPI only starts the ranks and gathers their results, so it uses TCP on the pod network.
              # Topo mounts topo-exec into the workers, and only they run it.
              command:
                - sh
                - -c
                - >-
                  exec mpirun --allow-run-as-root -n 8 --bind-to none
                  --mca pml ob1 --mca btl tcp,self
                  --mca btl_tcp_if_include eth0 --mca oob_tcp_if_include eth0
                  -x LD_LIBRARY_PATH -x NCCL_SOCKET_IFNAME=eth0 -x NCCL_DEBUG=WARN
                  /opt/topo/bin/topo-exec
                  /opt/nccl-tests/build/all_reduce_perf -b 8 -e 8G -f 2 -g 1
    Worker:
      replicas: 2
      template:
        spec:
          nodeSelector:
            topo.io/gpu-vendor: nvidia
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists}
          # Without this, both workers could share one node.
          affinity:
            podAntiAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector:
                    matchLabels:
                      training.kubeflow.org/job-name: nccl-tests
                      training.kubeflow.org/job-role: worker
          containers:
            # The MPI Operator runs sshd in a worker that has no command.
            - name: worker
              image: REGISTRY/nccl-tests
              resources:
                limits:
                  topo.io/gpu-nic-pair: 4
              volumeMounts:
                - {name: shm, mountPath: /dev/shm}
          volumes:
            # NCCL can need more shared memory than a container's default of 64 MiB.
            - name: shm
              emptyDir: {medium: Memory}
