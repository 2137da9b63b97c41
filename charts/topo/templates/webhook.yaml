{{- if ne (include "topo.placementMode" .) "off" }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "topo.operatorName" . }}
  labels: {{- include "topo.labels" (list . "operator") | nindent 4 }}
webhooks:
  - name: placement.topo.io
    admissionReviewVersions: [v1]
    sideEffects: None
    # Without the operator, pods start without a plan.
    failurePolicy: Ignore
    timeoutSeconds: {{ dig "webhookTimeoutSeconds" 2 (.Values.placement | default dict) }}
    # Another webhook may add the request for pairs.
    reinvocationPolicy: IfNeeded
    # The leader adds its certificate.
    clientConfig:
      service:
        name: {{ include "topo.operatorName" . }}
        namespace: {{ .Release.Namespace | quote }}
        path: /admission/pods
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
    matchConditions:
      - name: has-no-node
        expression: object.spec.?nodeName.orValue("") == ""
      - name: may-ask-for-pairs
        expression: >-
          (object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
            {{ include "topo.resourceNames" . | splitList "," | toJson }}.exists(name, name in container.?resources.?limits.orValue({})))
          {{- if include "topo.usesDra" . }}
          || object.spec.?resourceClaims.orValue([]).exists(claim, has(claim.resourceClaimTemplateName))
          {{- end }}
{{- end }}
