{{- $metadata := include "gangyard.metadata" (list . "monitoring") | fromYaml }}
{{- $_ := merge $metadata.labels .Values.monitoring.labels }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{ toJson $metadata }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gangyard
  endpoints:
    - port: metrics
      interval: {{ .Values.monitoring.interval }}
      # Or a LocalQueue's `namespace` would become `exported_namespace`.
      honorLabels: true
{{- end }}
{{- /* The alerts are about a scheduler that the cluster depends on. */}}
{{- if and .Values.monitoring.prometheusRule (not .Values.shadow.enabled) }}
{{- $groups := list }}
{{- range (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $rules := list }}
{{- range .rules }}
{{- /* Without admission, an alert on its absence would never stop. */}}
{{- if not (and $.Values.topologyOnly (contains "absent(" .expr)) }}
{{- $rules = append $rules . }}
{{- end }}
{{- end }}
{{- $groups = append $groups (set . "rules" $rules) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson $metadata }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
