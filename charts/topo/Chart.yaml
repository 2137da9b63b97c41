apiVersion: v2
name: topo
description: Gives pods each GPU together with its adjacent RDMA NIC and CPUs
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [gpu, rdma, numa, topology]
annotations:
  licenses: Apache-2.0
