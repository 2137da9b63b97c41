# RoCE through macvlan, on nodes with two rails; add a definition for each further one. `master` is
# the rail's interface on the host, and `poolName` an IPPool of NVIDIA's IPAM plugin.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: rail-0
spec:
  config: |
    {"cniVersion": "0.3.1", "name": "rail-0", "type": "macvlan", "master": "ens1np0",
     "ipam": {"type": "nv-ipam", "poolName": "rail-0"}}
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: rail-1
spec:
  config: |
    {"cniVersion": "0.3.1", "name": "rail-1", "type": "macvlan", "master": "ens2np0",
     "ipam": {"type": "nv-ipam", "poolName": "rail-1"}}
---
# It may get either rail's pair, so it joins both. A real job would use a CUDA image here.
apiVersion: v1
kind: Pod
metadata:
  name: on-rails
  annotations:
    k8s.v1.cni.cncf.io/networks: rail-0,rail-1
spec:
  nodeSelector:
    topo.io/gpu-vendor: nvidia
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
  terminationGracePeriodSeconds: 0
  containers:
    - name: main
      image: localhost/busybox:demo
      command: [sh, -c, 'echo $TOPO_NICS; ip address; exec sleep 1000000']
      resources:
        limits:
          topo.io/gpu-nic-pair: 1
