apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "topo.nodeName" . }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "topo.outlastsThePods" (list . "node") | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "topo.nodeName" . }}
  {{- include "topo.outlastsThePods" (list . "node") | nindent 2 }}
rules:
  # The agent watches its Node for labels and other GPU plugins, sets five labels on it, and
  # removes the start-up taint.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch]
  # It sets three conditions, for faults that need a reset, a reboot or an inspection.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [topo.io]
    resources: [nodetopologies]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [topo.io]
    resources: [nodetopologies/status]
    verbs: [patch]
  # It tells of a pair's health on the Node, and on the pod that holds the pair.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # As it ends, it looks whether that is an upgrade or an uninstall.
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [{{ include "topo.nodeName" . }}]
    verbs: [get]
  # Also where no profile has DRA, since a node that has just left it must remove its slice, and
  # start the pods of its earlier claims after a reboot.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "topo.nodeName" . }}
  {{- include "topo.outlastsThePods" (list . "node") | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "topo.nodeName" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "topo.nodeName" . }}
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "topo.nodeName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "topo.labels" (list . "node") | nindent 4 }}
rules:
  # It has the address and the certificate of the operator's leader, and says whether the cluster has a vendor's allocator.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "topo.operatorName" . }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "topo.nodeName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "topo.labels" (list . "node") | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "topo.nodeName" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "topo.nodeName" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- if include "topo.usesIpvlan" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "topo.nodeName" . }}-addresses
  namespace: {{ .Release.Namespace | quote }}
  {{- include "topo.outlastsThePods" (list . "node") | nindent 2 }}
rules:
  # Each block of the rails' addresses is a Lease.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "topo.nodeName" . }}-addresses
  namespace: {{ .Release.Namespace | quote }}
  {{- include "topo.outlastsThePods" (list . "node") | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "topo.nodeName" . }}-addresses
subjects:
  - kind: ServiceAccount
    name: {{ include "topo.nodeName" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
