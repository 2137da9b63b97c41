{{- /* Also with placement off, since pods may still have the gate. */ -}}
{{- $operator := include "topo.operatorName" . }}
{{- $name := printf "%s-placement" (.Release.Name | trunc 43 | trimSuffix "-") }}
{{- $kept := include "topo.outlastsThePods" (list . "operator") -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  {{- $kept | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, patch]
  # As the operator ends, it looks whether anybody is left to lift its gates.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ $operator }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  {{- $kept | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $operator }}
    namespace: {{ .Release.Namespace | quote }}
{{- if ne .Values.admissionPolicy false }}
---
# RBAC cannot say "only its own gate and its own condition".
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  {{- $kept | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods, pods/status]
        operations: [UPDATE]
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: ["*"]
        resources: [mutatingwebhookconfigurations]
        operations: [UPDATE]
  matchConditions:
    - name: is-the-operator
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $operator }}"
  variables:
    - name: isPod
      expression: request.resource.resource == "pods"
    - name: new
      expression: dyn(object)
    - name: old
      expression: dyn(oldObject)
    - name: othersConditions
      expression: >-
        [variables.new, variables.old].map(pod,
          dyn(dyn(pod).status.?conditions.orValue([])).filter(condition, condition.type != "topo.io/PairFaulty"))
    - name: setsOwnCondition
      expression: >-
        variables.othersConditions[0] == variables.othersConditions[1] &&
        [variables.new.status, variables.old.status].all(status, dyn(status).all(key,
          key == "conditions" || variables.new.status[?key] == variables.old.status[?key])) &&
        variables.new.spec == variables.old.spec && variables.new.metadata.?annotations == variables.old.metadata.?annotations
  validations:
    - expression: >-
        !variables.isPod ||
        (dyn(variables.old.spec.?schedulingGates.orValue([])).exists(gate, gate.name == "topo.io/placement") || variables.setsOwnCondition) &&
        dyn(variables.old.spec.?schedulingGates.orValue([])).all(gate,
          gate.name == "topo.io/placement" || gate in variables.new.spec.?schedulingGates.orValue([])) &&
        [variables.new.spec, variables.old.spec].all(spec, dyn(spec).all(key,
          key in ["schedulingGates", "affinity"] || variables.new.spec[?key] == variables.old.spec[?key])) &&
        ["labels", "finalizers", "ownerReferences"].all(key, variables.new.metadata[?key] == variables.old.metadata[?key])
      message: Topo's operator may change a pod only to lift its own gate, or to set its own condition
      reason: Forbidden
    - expression: >-
        variables.isPod ||
        size(variables.new.webhooks) == 1 &&
        [variables.new.webhooks[0], variables.old.webhooks[0]].all(hook, dyn(hook).all(key,
          key == "clientConfig" || variables.new.webhooks[0][?key] == variables.old.webhooks[0][?key])) &&
        variables.new.webhooks[0].clientConfig.?service == variables.old.webhooks[0].clientConfig.?service
      message: of its webhook, Topo's operator may change only the certificate
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  {{- $kept | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
