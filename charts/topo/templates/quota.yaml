{{- if and .Values.priorityClassQuota .Values.priorityClassName }}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "topo.nodeName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "topo.labels" (list . "node") | nindent 4 }}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName | quote }}]}
{{- end }}
