{{- if and .Values.rbac.guard (not .Values.shadow.enabled) }}
{{- $accounts := list }}
{{- range list "admission" "placement" "topology" }}
{{- $accounts = append $accounts (printf "system:serviceaccount:%s:gangyard-%s" $.Release.Namespace .) }}
{{- end }}
# RBAC can neither match part of a name nor leave a namespace out.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gangyard-guard
  labels:
    {{- include "gangyard.labels" (list . "guard") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: In
          values: [kube-system, {{ quote .Release.Namespace }}]
    resourceRules:
      - apiGroups: ["*"]
        apiVersions: ["*"]
        resources: ["*/*"]
        operations: [CREATE, UPDATE, DELETE]
        scope: Namespaced
      # Their labels set their Pod Security level.
      - apiGroups: [""]
        apiVersions: ["*"]
        resources: [namespaces]
        operations: [UPDATE]
  matchConditions:
    - name: services
      expression: request.userInfo.username in {{ toJson $accounts }}
  validations:
    - expression: >-
        request.resource.resource == 'events' ||
        request.namespace == 'kube-system' &&
        request.resource.resource in ['configmaps', 'leases'] &&
        request.name.startsWith('gangyard-')
      message: Gangyard runs no work in this namespace, and writes only its own state (rbac.guard)
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gangyard-guard
  labels:
    {{- include "gangyard.labels" (list . "guard") | nindent 4 }}
spec:
  policyName: gangyard-guard
  validationActions: [Deny]
{{- end }}
