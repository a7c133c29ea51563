{{- define "gangyard.peer" -}}
{{ dict "podSelector" (dict "matchLabels" (include "gangyard.selector" . | fromYaml)) | toJson }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $allowed := .Values.networkPolicy }}
{{- $components := include "gangyard.components" . | fromYaml }}
{{- $pods := dict }}
{{- range list "admission" "placement" "topology" "dashboard" "shadow" }}
{{- $_ := set $pods . (include "gangyard.peer" . | fromJson) }}
{{- end }}
{{- /* For each port, who may connect; nobody listed means anyone. A standby calls its leader. */}}
{{- $sources := dict
  "admission" (dict
    "grpc" (and $allowed.clients (concat $allowed.clients (list $pods.admission $pods.dashboard)))
    "webhook" (and $allowed.webhook (append $allowed.webhook $pods.admission)))
  "placement" (dict "grpc" (list $pods.admission $pods.placement))
  "topology" (dict "grpc" (ternary
    (and $allowed.clients (concat $allowed.clients $allowed.topology))
    (concat (list $pods.admission $pods.placement) $allowed.topology)
    .Values.topologyOnly))
  "shadow" dict
  "dashboard" (dict "https" $allowed.dashboard) }}
{{- range $name, $ports := $components }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "gangyard.metadata" (list $ $name) | nindent 2 }}
spec:
  podSelector: {{ toJson (get $pods $name).podSelector }}
  policyTypes: [Ingress{{ if $allowed.egress }}, Egress{{ end }}]
  ingress:
    {{- range $port, $number := $ports }}
    - ports: [{port: {{ $number }}}]
      {{- with eq $port "metrics" | ternary $allowed.metrics (get (get $sources $name) $port) }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
  {{- with $allowed.egress }}
  egress:
    - to: {{ list $pods.admission $pods.placement $pods.topology | toJson }}
    {{- range . }}
    - {{ toJson . }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
