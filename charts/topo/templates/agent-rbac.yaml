apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "topo.nodeName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "topo.labels" (list . "node") | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "topo.nodeName" . }}
  labels: {{- include "topo.labels" (list . "node") | nindent 4 }}
rules:
  # The agent watches its Node for labels and other GPU plugins, and sets four labels on it.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch]
  - apiGroups: [topo.io]
    resources: [nodetopologies]
    verbs: [list, watch, create, patch]
  - apiGroups: [topo.io]
    resources: [nodetopologies/status]
    verbs: [patch]
  # It tells of a pair's health on the Node, and on the pod that holds the pair.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "topo.nodeName" . }}
  labels: {{- include "topo.labels" (list . "node") | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "topo.nodeName" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "topo.nodeName" . }}
    namespace: {{ .Release.Namespace | quote }}
