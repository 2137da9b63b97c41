{{- /* Helm never upgrades what is in a crds/ folder, so the definitions are a template. */ -}}
{{- /* The annotation tells `kubectl topo` where the operator is. */ -}}
{{- $service := printf "\n  annotations:\n    topo.io/service: %s/%s\n" .Release.Namespace (include "topo.operatorName" .) }}
{{ range $path, $_ := .Files.Glob "definitions/*.yaml" }}
---
{{ $.Files.Get $path | replace "\n  annotations:\n" $service }}
{{ end }}
