{{/* The name of the objects that belong to the pod on each node. */}}
{{- define "topo.nodeName" -}}
{{ printf "%s-node" (.Release.Name | trunc 53 | trimSuffix "-") }}
{{- end }}

{{- define "topo.operatorName" -}}
{{ printf "%s-operator" (.Release.Name | trunc 43 | trimSuffix "-") }}
{{- end }}

{{- define "topo.remediationName" -}}
{{ printf "%s-remediation" (.Release.Name | trunc 43 | trimSuffix "-") }}
{{- end }}

{{/* These two take the root and a component. */}}
{{- define "topo.selectorLabels" -}}
app.kubernetes.io/name: topo
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "topo.labels" -}}
{{ include "topo.selectorLabels" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "topo.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "topo.settings" -}}
{{ pick .Values "resourceName" "allocation" "pairing" "nics" "cpu" "rdma" "network" "imex" "health" "checks" "profiles" | toJson }}
{{- end }}

{{/* The seconds between samples. Empty if telemetry is off. */}}
{{- define "topo.sampleInterval" -}}
{{- $telemetry := .Values.telemetry | default dict }}
{{- if dig "enabled" true $telemetry }}{{ dig "intervalSeconds" 5 $telemetry }}{{ end }}
{{- end }}

{{/* Optional, so that no pod waits for the cluster to fill the Secret. */}}
{{- define "topo.metricsTokenVolume" -}}
- name: metrics-token
  secret: {secretName: {{ .Release.Name }}-metrics, optional: true, items: [{key: token, path: token}]}
{{- end }}

{{/* Not empty if any node may offer its pairs through DRA. */}}
{{- define "topo.usesDra" -}}
{{- range append (.Values.profiles | default list) .Values }}
{{- if eq (get (.allocation | default dict) "api") "dra" }}yes{{ end }}
{{- end }}
{{- end }}

{{/* Not empty if any node may give pods ipvlan interfaces. */}}
{{- define "topo.usesIpvlan" -}}
{{- range append (.Values.profiles | default list) .Values }}
{{- if eq (get (.network | default dict) "mode") "ipvlan" }}yes{{ end }}
{{- end }}
{{- end }}

{{/* For what a component needs to clear up, after Helm has removed the rest. This takes the root and the component. */}}
{{- define "topo.outlastsThePods" -}}
labels: {{- include "topo.labels" . | nindent 2 }}
annotations:
  helm.sh/resource-policy: keep
{{- end }}

{{/* Each program answers /healthz at once, however long its start takes. This takes the root and a port. */}}
{{- define "topo.probes" -}}
livenessProbe:
  httpGet: {path: /healthz, port: {{ last . }}}
  initialDelaySeconds: 10
  periodSeconds: 20
  timeoutSeconds: 10
readinessProbe:
  httpGet: {path: /readyz, port: {{ last . }}}
  periodSeconds: {{ (first .).Values.readinessPeriodSeconds | default 5 }}
  timeoutSeconds: 5
{{- end }}

{{/* A schema cannot say that a range must ascend, and the agent would refuse to start. */}}
{{- define "topo.checkCpuRanges" -}}
{{- range $settings := append (.Values.profiles | default list) .Values }}
{{- range regexFindAll "[0-9]+-[0-9]+" (get ($settings.cpu | default dict) "reserved" | toString) -1 }}
{{- $ends := splitList "-" . }}
{{- if gt (atoi (first $ends)) (atoi (last $ends)) }}
{{- fail (printf "cpu.reserved: the range %s runs backwards" .) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* `helm upgrade --reuse-values` may bring none. YAML reads a bare off as false. */}}
{{- define "topo.placementMode" -}}
{{ dig "mode" "prefer" (.Values.placement | default dict) | default "off" }}
{{- end }}

{{/* Every name under which some node may offer its pairs, with commas between. */}}
{{- define "topo.resourceNames" -}}
{{- $names := list .Values.resourceName }}
{{- range .Values.profiles }}
{{- $names = append $names .resourceName }}
{{- end }}
{{- compact $names | uniq | join "," }}
{{- end }}

{{/* The agent checks the rest, and a rolling update stops at one that refuses its settings. */}}
{{- define "topo.checkAddressRanges" -}}
{{- range append (.Values.profiles | default list) .Values }}
{{- $network := merge (dict) (.network | default dict) ($.Values.network | default dict) }}
{{- if and (eq (get $network "mode") "ipvlan") (not (get $network "ranges")) }}
{{- fail "network.mode ipvlan needs network.ranges, such as --set 'network.ranges[0].cidr=198.18.0.0/16'" }}
{{- end }}
{{- end }}
{{- end }}
