apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: topo-verify
  labels: {{- include "topo.labels" (list . "verify") | nindent 4 }}
description: The pods of `kubectl topo verify --all`, which give way to any job.
value: -1000
preemptionPolicy: Never
