{{- $name := include "topo.operatorName" . }}
{{- $labels := include "topo.labels" (list . "operator") -}}
# For a kubeconfig without a token, `kubectl topo` makes one of this account's, if its user may.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}-viewer
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-viewer
  labels: {{- $labels | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ .Release.Name }}-view
subjects:
  - kind: ServiceAccount
    name: {{ $name }}-viewer
    namespace: {{ .Release.Namespace | quote }}
{{- range $role := list "ClusterRole" "Role" }}
{{- with dig "users" list ($.Values.ui | default dict) }}
---
# These users may find the operator and reach it. What it shows them follows from their other rights.
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}
metadata:
  name: {{ $name }}-ui
  {{- if eq $role "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- $labels | nindent 4 }}
rules:
  {{- if eq $role "Role" }}
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["https:{{ $name }}:https"]
  {{- else }}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [nodetopologies.topo.io]
  {{- end }}
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  name: {{ $name }}-ui
  {{- if eq $role "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- $labels | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $role }}
  name: {{ $name }}-ui
subjects: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
