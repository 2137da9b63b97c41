{{- /* `helm upgrade --reuse-values` from a release without the operator brings none of its values. */ -}}
{{- $operator := .Values.operator | default dict }}
{{- $fabric := .Values.fabric | default dict }}
{{- $agentLabels := list }}
{{- range $key, $value := include "topo.selectorLabels" (list . "node") | fromYaml }}
{{- $agentLabels = append $agentLabels (print $key "=" $value) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "topo.operatorName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "topo.labels" (list . "operator") | nindent 4 }}
spec:
  replicas: {{ dig "replicas" 1 $operator }}
  selector:
    matchLabels: {{- include "topo.selectorLabels" (list . "operator") | nindent 6 }}
  # A new pod is ready once it has read the cluster, and then takes over within a second.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {{- merge (include "topo.labels" (list . "operator") | fromYaml) ($operator.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $operator.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "topo.operatorName" . }}
      enableServiceLinks: false
      # At an uninstall it lifts its gate from every pod that waits.
      terminationGracePeriodSeconds: 60
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key := list "priorityClassName" "nodeSelector" "affinity" }}
      {{- with get $operator $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- /* A new node keeps that taint until it has heard from the operator. */}}
      {{- $tolerations := $operator.tolerations | default list }}
      {{- with .Values.startupTaint }}
      {{- $tolerations = append $tolerations (dict "key" . "operator" "Exists") }}
      {{- end }}
      {{- with $tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "topo.selectorLabels" (list . "operator") | nindent 14 }}
      containers:
        - name: operator
          {{- include "topo.image" . | nindent 10 }}
          command: [topo-operator]
          args:
            - --lease={{ include "topo.operatorName" . }}
            - --agent-labels={{ join "," $agentLabels }}
            - --resource-names={{ include "topo.resourceNames" . }}
            {{- with $fabric.crossRail }}
            - --cross-rail={{ . }}
            {{- end }}
            {{- with $fabric.domainLabels }}
            - --domain-labels={{ join "," . }}
            {{- end }}
            {{- with include "topo.sampleInterval" . }}
            - --sample-interval={{ . }}
            {{- end }}
            {{- with (.Values.collectives | default dict).hangAfter }}
            - --hang-after={{ . }}
            {{- end }}
            {{- with (.Values.collectives | default dict).keepFor }}
            - --keep-for={{ . }}
            {{- end }}
            {{- if not (dig "ras" true (.Values.collectives | default dict)) }}
            - --no-ras
            {{- end }}
            - --placement={{ include "topo.placementMode" . }}
            {{- with (.Values.placement | default dict).timeout }}
            - --placement-timeout={{ . }}
            {{- end }}
            {{- $remediation := .Values.remediation | default dict }}
            {{- if eq (dig "pods" "report" $remediation) "evict" }}
            - --evict-for-faults
            {{- end }}
            {{- if eq (dig "driverUpgrades" "evict" $remediation) "evict" }}
            - --evict-for-upgrades
            {{- end }}
            {{- range $key, $flag := dict "maxPerNode" "max-evictions-per-node" "maxPerCluster" "max-evictions" "breakerNodes" "breaker-nodes" }}
            {{- with get $remediation $key }}
            - --{{ $flag }}={{ int . }}
            {{- end }}
            {{- end }}
            - --remediation-state={{ include "topo.remediationName" . }}
            - --log-level={{ .Values.logLevel }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            # The probes, and /metrics.
            - {name: metrics, containerPort: 8081}
            # The API and the page, and over TLS also the agents' samples and the webhook.
            - {name: http, containerPort: 8080}
            - {name: https, containerPort: 8443}
          {{- include "topo.probes" (list . "metrics") | nindent 10 }}
          resources: {{- toYaml ($operator.resources | default dict) | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: metrics-token, mountPath: /var/run/secrets/topo-metrics, readOnly: true}
      volumes: {{- include "topo.metricsTokenVolume" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "topo.operatorName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "topo.labels" (list . "operator") | nindent 4 }}
spec:
  # A replica that does not lead passes its connections on.
  selector: {{- include "topo.selectorLabels" (list . "operator") | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
    - {name: https, port: 443, targetPort: https}
---
# The operator keeps its breaker and its last hour's evictions here. The chart has no data for it, so an upgrade changes none.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "topo.remediationName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "topo.labels" (list . "operator") | nindent 4 }}
