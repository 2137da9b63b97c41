{{- include "topo.checkCpuRanges" . -}}
{{- include "topo.checkAddressRanges" . -}}
{{- $collectives := .Values.collectives | default dict -}}
{{- $counters := $collectives.countersDir | default "/run/topo/counters" -}}
{{- $kubeletRoot := .Values.kubelet.podResourcesDir | clean | dir -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "topo.nodeName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "topo.labels" (list . "node") | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "topo.selectorLabels" (list . "node") | nindent 6 }}
  # The kubelet refuses pods while no plugin answers, so the new pod starts before the old one ends.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: {{ .Values.maxSurge | default "10%" }}, maxUnavailable: 0}
  template:
    metadata:
      labels: {{- merge (include "topo.labels" (list . "node") | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # In the pod and not in a ConfigMap, which a kubelet may serve to a new pod from a stale cache.
        topo.io/settings: {{ include "topo.settings" . | toJson }}
        kubectl.kubernetes.io/default-container: agent
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ include "topo.nodeName" . }}
      # Only the agent gets a token.
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: {{ .Values.priorityClassName | quote }}
      # At an uninstall, for taking the labels off and putting NICs back.
      terminationGracePeriodSeconds: 30
      {{- range $key := list "imagePullSecrets" "nodeSelector" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- $tolerations := .Values.tolerations | default list }}
      {{- with .Values.startupTaint }}
      {{- $tolerations = append $tolerations (dict "key" . "operator" "Exists") }}
      {{- end }}
      {{- with $tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: agent
          {{- include "topo.image" . | nindent 10 }}
          command: [topo-node-agent]
          args:
            - {{ print "--host-root=" .Values.hostRoot | quote }}
            - {{ print "--kubelet-root=" $kubeletRoot | quote }}
            - --daemon-set={{ include "topo.nodeName" . }}
            {{- with .Values.startupTaint }}
            - --startup-taint={{ . }}
            {{- end }}
            {{- with include "topo.sampleInterval" . }}
            - --sample-interval={{ . }}
            {{- end }}
            {{- if dig "discovery" true (.Values.fabric | default dict) }}
            - --discover-fabric
            {{- end }}
            - --operator-lease={{ include "topo.operatorName" . }}
            - --host-proc=/host-proc
            - --log-level={{ .Values.logLevel }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: NODE_ADDRESSES
              valueFrom: {fieldRef: {fieldPath: status.hostIPs}}
          # The probes, and /metrics.
          ports: [{name: agent, containerPort: 8080}]
          {{- include "topo.probes" (list . "agent") | nindent 10 }}
          resources: {{- toYaml .Values.agent.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # AMD's driver shows a GPU's topology, and NVML works, only for a process that may open
            # the GPU's device files. Kubernetes grants that for every GPU in no other way.
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: cdi, mountPath: /var/run/cdi}
            - {name: state, mountPath: /var/lib/topo}
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
            - {name: counters, mountPath: /var/run/topo/counters, readOnly: true}
            - {name: proc, mountPath: /host-proc, readOnly: true}
            - {name: agent-socket, mountPath: /var/run/topo/agent}
            - {name: metrics-token, mountPath: /var/run/secrets/topo-metrics, readOnly: true}
            - {name: settings, mountPath: /etc/topo, readOnly: true}
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            - {name: telemetry-token, mountPath: /var/run/secrets/topo.io, readOnly: true}
        - name: device-plugin
          {{- include "topo.image" . | nindent 10 }}
          command: [topo-device-plugin]
          args:
            - {{ print "--state-dir=" .Values.stateDir | quote }}
            - --socket-name=topo-$(POD_UID).sock
            {{- if include "topo.sampleInterval" . }}
            - {{ print "--host-counters-dir=" $counters | quote }}
            {{- end }}
            {{- with $collectives.namespaces }}
            - {{ print "--profiled-namespaces=" (join "," .) | quote }}
            {{- end }}
            - --log-level={{ .Values.logLevel }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports: [{name: device-plugin, containerPort: 8081}]
          {{- include "topo.probes" (list . "device-plugin") | nindent 10 }}
          resources: {{- toYaml .Values.devicePlugin.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # The kubelet's sockets belong to root, and under SELinux are closed to plain containers.
            runAsUser: 0
            seLinuxOptions: {type: spc_t}
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            # A pod can take its profiler's file over with chown, and the plugin must still cut it back.
            capabilities: {drop: [ALL], add: [DAC_OVERRIDE]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: plugins-registry, mountPath: /var/lib/kubelet/plugins_registry}
            - {name: cdi, mountPath: /var/run/cdi}
            - {name: agent-socket, mountPath: /var/run/topo/agent, readOnly: true}
            - {name: nri, mountPath: /var/run/nri, readOnly: true}
            - {name: counters, mountPath: /var/run/topo/counters}
            # Without NRI, only the names of these folders tell a pod's UID.
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
            # At the host's own path, because the plugin tells the runtime to mount files from it.
            - {name: state, mountPath: {{ .Values.stateDir | quote }}}
      volumes:
        # sysfs and procfs as the host sees them, /dev, and NVIDIA's library and toolkit wherever
        # the node keeps them.
        - name: host
          hostPath: {path: {{ .Values.hostRoot | quote }}, type: Directory}
        # For the CDI spec of NVIDIA's libraries where the node has none, and those of DRA claims.
        - name: cdi
          hostPath: {path: {{ print (trimSuffix "/" .Values.hostRoot) "/var/run/cdi" | quote }}, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: {{ .Values.stateDir | quote }}, type: DirectoryOrCreate}
        # For the lines that NCCL and RCCL print, and those that tell of a timeout or a failure. Nothing else of a log is kept.
        - name: pod-logs
          hostPath: {path: {{ .Values.kubelet.podLogsDir | default "/var/log/pods" | quote }}, type: DirectoryOrCreate}
        - name: counters
          hostPath: {path: {{ $counters | quote }}, type: DirectoryOrCreate}
        - name: device-plugins
          hostPath: {path: {{ .Values.kubelet.devicePluginsDir | quote }}, type: Directory}
        - name: pod-resources
          hostPath: {path: {{ .Values.kubelet.podResourcesDir | quote }}, type: Directory}
        # Also where no profile has DRA, since a pod with an earlier claim needs its driver to end.
        - name: plugins-registry
          hostPath: {path: {{ print $kubeletRoot "/plugins_registry" | quote }}, type: DirectoryOrCreate}
        # The plugin asks the agent about claims here, and has it move NICs.
        - name: agent-socket
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        # A runtime without NRI has no such folder.
        - name: nri
          hostPath: {path: {{ .Values.nri.socketDir | quote }}, type: DirectoryOrCreate}
        # The way to the host's network namespace and the pods', for NCCL's RAS, LLDP and the pods' RoCE interfaces.
        - name: proc
          hostPath: {path: /proc, type: Directory}
        {{- include "topo.metricsTokenVolume" . | nindent 8 }}
        - name: settings
          downwardAPI:
            items:
              - path: settings.json
                fieldRef: {fieldPath: "metadata.annotations['topo.io/settings']"}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
              - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
        # Only the operator accepts this one.
        - name: telemetry-token
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: topo.io/telemetry}
