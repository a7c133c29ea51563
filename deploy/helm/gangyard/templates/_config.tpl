{{/* Topology's file has only what it reads, so that no other setting restarts it. */}}
{{- define "gangyard.config.topology" -}}
{{ merge (dict "apiVersion" "gangyard.dev/v1" "kind" "Configuration") (pick .Values.config.gangyard "topology" "kafka") | toYaml }}
{{- end }}

{{/* A document for a peer replaces the configuration that a takeover saved, so none is made up. */}}
{{- define "gangyard.config.admission" -}}
{{ merge (dict "apiVersion" "gangyard.dev/v1" "kind" "Configuration") .Values.config.gangyard | toYaml }}
{{- with .Values.config.kueue }}
---
{{ merge (deepCopy .) (dict "apiVersion" "config.kueue.x-k8s.io/v1beta2" "kind" "Configuration") | toYaml }}
{{- end }}
{{- with .Values.config.volcano }}
---
{{ . }}
{{- end }}
{{- end }}
