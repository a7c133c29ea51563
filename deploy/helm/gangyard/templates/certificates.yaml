{{- define "gangyard.rules.certificates" }}
- {apiGroups: [""], resources: [secrets, configmaps], verbs: [create]}
- apiGroups: [""]
  resources: [secrets]
  resourceNames:
    - gangyard-ca
    {{- range list "admission" "placement" "topology" "dashboard" }}
    - gangyard-{{ . }}-tls
    {{- end }}
  verbs: [get, update]
- {apiGroups: [""], resources: [configmaps], resourceNames: [gangyard-ca], verbs: [get, update]}
{{- end }}

{{- if and .Values.certificates.managed (not .Values.shadow.enabled) }}
{{- $own := .Values.certificates }}
{{- $arguments := list "certificates" "--in-cluster" (print "--namespace=" .Release.Namespace) (print "--lifetime=" $own.lifetime) (print "--overlap=" $own.overlap) }}
{{- range $own.hosts }}
{{- $arguments = append $arguments (print "--host=" .) }}
{{- end }}
{{- /* The hook runs before the release's objects exist, so it has an account of its own. */}}
{{- range $component, $hook := dict "certificates" false "first-certificates" true }}
{{- $grant := dict "root" $ "component" $component "hook" $hook "namespace" $.Release.Namespace "rules" (include "gangyard.rules.certificates" $) }}
{{- include "gangyard.account" $grant }}
{{- include "gangyard.grant" $grant }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "gangyard.metadata" (list . "first-certificates") | nindent 2 }}
  {{- include "gangyard.hook" 1 | nindent 2 }}
spec:
  {{- include "gangyard.job" (list . $arguments "first-certificates") | nindent 2 }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "gangyard.metadata" (list . "certificates") | nindent 2 }}
spec:
  schedule: {{ quote $own.schedule }}
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      {{- include "gangyard.job" (list . $arguments "certificates") | nindent 6 }}
{{- end }}
