{{- /* RBAC cannot say "its own node". A token names its pod's node. */ -}}
{{- if ne .Values.admissionPolicy false }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "topo.nodeName" . }}
  {{- include "topo.outlastsThePods" (list . "node") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [topo.io]
        apiVersions: ["*"]
        resources: [nodetopologies, nodetopologies/status]
        operations: [CREATE, UPDATE]
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes, nodes/status, events]
        operations: [CREATE, UPDATE]
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        resources: [resourceslices]
        operations: [CREATE, UPDATE, DELETE]
      - apiGroups: [coordination.k8s.io]
        apiVersions: ["*"]
        resources: [leases]
        operations: [CREATE, DELETE]
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ include "topo.nodeName" . }}"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    - name: resource
      expression: request.resource.resource
    - name: ownLabels
      expression: '["topo.io/gpu-vendor", "topo.io/gpu-model", "topo.io/link-layer", "topo.io/worst-path", "topo.io/leaf-group"]'
    - name: labels
      expression: dyn(object).metadata.?labels.orValue({})
    - name: oldLabels
      expression: dyn(oldObject).metadata.?labels.orValue({})
    - name: spec
      expression: dyn(object).?spec.orValue({})
    - name: oldSpec
      expression: dyn(oldObject).?spec.orValue({})
    - name: oldTaints
      expression: dyn(variables.oldSpec).?taints.orValue([])
    - name: statuses
      expression: '[dyn(object).?status.orValue({}), dyn(oldObject).?status.orValue({})]'
    - name: othersConditions
      expression: >-
        variables.statuses.map(status, dyn(dyn(status).?conditions.orValue([])).filter(condition,
          !(condition.type in ["TopoGpuResetRequired", "TopoRebootRequired", "TopoInspectionRequired"])))
  validations:
    - expression: variables.node != ""
      message: a Topo agent's token must be that of a pod on a node
      reason: Forbidden
    - expression: variables.resource in ["events", "resourceslices", "leases"] || object.metadata.name == variables.node
      messageExpression: '"the Topo agent of node " + variables.node + " may write only that node''s objects"'
      reason: Forbidden
    - expression: >-
        variables.resource != "nodes" ||
        [variables.labels, variables.oldLabels].all(labels, labels.all(key,
          key in variables.ownLabels || variables.labels[?key] == variables.oldLabels[?key])) &&
        [variables.spec, variables.oldSpec].all(spec, spec.all(key,
          key == "taints" || variables.spec[?key] == variables.oldSpec[?key])) &&
        dyn(variables.spec).?taints.orValue([]) in
          [dyn(variables.oldTaints), dyn(variables.oldTaints.filter(taint, taint.key != {{ .Values.startupTaint | default "" | quote }}))] &&
        dyn(object).metadata.?annotations == dyn(oldObject).metadata.?annotations &&
        dyn(object).metadata.?finalizers == dyn(oldObject).metadata.?finalizers &&
        dyn(object).metadata.?ownerReferences == dyn(oldObject).metadata.?ownerReferences
      message: of its Node, a Topo agent may change only its own five labels, and remove the start-up taint
      reason: Forbidden
    - expression: >-
        variables.resource != "nodes" ||
        variables.othersConditions[0] == variables.othersConditions[1] &&
        variables.statuses.all(status, dyn(status).all(key,
          key == "conditions" || dyn(variables.statuses[0])[?key] == dyn(variables.statuses[1])[?key]))
      message: of its Node's status, a Topo agent may change only its own three conditions
      reason: Forbidden
    - expression: >-
        variables.resource != "resourceslices" ||
        [dyn(object), dyn(oldObject)].all(slice, slice == null ||
          slice.metadata.name == variables.node + "-topo.io" &&
          slice.spec.pool.name == variables.node &&
          slice.spec.driver == "topo.io" && slice.spec.?nodeName.orValue("") == variables.node)
      message: a Topo agent may write only Topo's ResourceSlice of its own node
      reason: Forbidden
    - expression: >-
        variables.resource != "leases" ||
        [dyn(object), dyn(oldObject)].all(lease, lease == null ||
          lease.metadata.name.startsWith("topo-addresses-") && lease.spec.?holderIdentity.orValue("") == variables.node)
      message: a Topo agent may claim and release only its own node's address blocks
      reason: Forbidden
    - expression: >-
        variables.resource != "events" ||
        dyn(object).?source.?host.orValue("") == variables.node &&
        (dyn(object).involvedObject.kind == "Pod" ||
          dyn(object).involvedObject.kind == "Node" && dyn(object).involvedObject.name == variables.node)
      message: a Topo agent's Event must name its node as the source, and be about that Node or a pod
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "topo.nodeName" . }}
  {{- include "topo.outlastsThePods" (list . "node") | nindent 2 }}
spec:
  policyName: {{ include "topo.nodeName" . }}
  validationActions: [Deny]
{{- end }}
