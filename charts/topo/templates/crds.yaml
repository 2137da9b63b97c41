{{- /* Helm never upgrades what is in a crds/ folder, so the definitions are a template. */ -}}
{{ range $path, $_ := .Files.Glob "definitions/*.yaml" }}
---
{{ $.Files.Get $path }}
{{ end }}
