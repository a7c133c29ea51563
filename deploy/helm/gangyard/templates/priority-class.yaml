{{- with .Values.priorityClass }}
{{- if and .create .name (not $.Values.shadow.enabled) }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ quote .name }}
  labels:
    {{- include "gangyard.labels" (list $ "priority") | nindent 4 }}
value: {{ int .value }}
description: Gangyard's own services, which the jobs that they schedule must not displace
{{- end }}
{{- end }}
