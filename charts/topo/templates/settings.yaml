{{- include "topo.checkCpuRanges" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "topo.nodeName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "topo.labels" . | nindent 4 }}
data:
  settings.json: | {{- include "topo.settings" . | nindent 4 }}
