{{- $monitoring := .Values.monitoring | default dict }}
{{- $labels := merge (include "topo.labels" (list . "monitoring") | fromYaml) ($monitoring.labels | default dict) }}
{{- if $monitoring.podMonitors }}
{{- range $component, $port := dict "node" "agent" "operator" "metrics" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $.Release.Name }}-{{ $component }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "topo.selectorLabels" (list $ $component) | nindent 6 }}
  podMetricsEndpoints:
    - port: {{ $port }}
      authorization:
        credentials: {name: {{ $.Release.Name }}-metrics, key: token}
      relabelings:
        # In Topo's metrics these name the workload, not Topo's own pod.
        - {action: labeldrop, regex: namespace|pod|container}
        {{- if eq $component "node" }}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
        {{- end }}
{{- end }}
{{- end }}
{{- if $monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- .Files.Get "monitoring/rules.yaml" | replace "docs/runbook.md#" (print ($monitoring.runbookUrl | default "docs/runbook.md") "#") | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (deepCopy $labels) (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  topo.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
{{- range $component := list "node" "operator" }}
{{- with $monitoring.scrapers }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $.Release.Name }}-{{ $component }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "topo.selectorLabels" (list $ $component) | nindent 6 }}
  ingress:
    - from: {{- toYaml . | nindent 8 }}
    {{- if eq $component "operator" }}
    # These ask for a token.
    - ports: [{port: http}, {port: https}]
    {{- end }}
{{- end }}
{{- end }}
