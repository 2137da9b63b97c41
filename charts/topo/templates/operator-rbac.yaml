{{- $name := include "topo.operatorName" . }}
{{- $labels := include "topo.labels" (list . "operator") -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "topo.outlastsThePods" (list . "operator") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods, nodes, namespaces]
    verbs: [list, watch]
  # To find a pod's top-level workload, and how many pods that will have.
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [list, watch]
  # To tell new nodes whether the cluster has a vendor's GPU allocator.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  - apiGroups: [nvidia.com]
    resources: [clusterpolicies, gpuclusters]
    verbs: [list, watch]
  - apiGroups: [amd.com]
    resources: [deviceconfigs]
    verbs: [list, watch]
  - apiGroups: [topo.io]
    resources: [nodetopologies]
    verbs: [list, watch]
  # For reservations, the node's place in the fabric, and the condition Stale.
  - apiGroups: [topo.io]
    resources: [nodetopologies/status]
    verbs: [patch]
  - apiGroups: [topo.io]
    resources: [podtopologies, jobtopologies]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To have a pod's node tried first, and for the condition of a pod with a faulty pair.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # For a lasting fault, a driver upgrade, or rails that a pod requires and cannot have.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [patch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [list, watch]
  {{- if include "topo.usesDra" . }}
  # To give a pod a claim for its job's rails. The claim is the pod's, which takes the second right.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, create, delete]
  - apiGroups: [""]
    resources: [pods/finalizers]
    verbs: [update]
  {{- end }}
  # To learn whose a token is, and what that user may read.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
rules:
  # RBAC cannot limit a creation by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ include "topo.remediationName" . }}]
    verbs: [list, watch, patch]
{{- range $role := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $role "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- $labels | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $role }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
