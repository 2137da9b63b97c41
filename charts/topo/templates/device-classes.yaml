{{- if include "topo.usesDra" . }}
{{- range $vendor := list "" "amd" "nvidia" }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ with $vendor }}{{ . }}.{{ end }}gpu-nic-pair.topo.io
  labels: {{- include "topo.labels" (list $ "node") | nindent 4 }}
spec:
  selectors:
    - cel:
        expression: device.driver == "topo.io"{{ with $vendor }} && device.attributes["topo.io"].vendor == "{{ . }}"{{ end }}
  {{- if and (not $vendor) (dig "extendedResource" true ($.Values.dra | default dict)) }}
  extendedResourceName: {{ $.Values.resourceName }}
  {{- end }}
{{- end }}
{{- end }}
