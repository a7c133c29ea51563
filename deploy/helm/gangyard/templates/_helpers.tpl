{{/* Names are fixed, as the Leases' and the webhooks' are: a cluster has one Gangyard. */}}

{{/* Empty unless admission and placement are deployed. */}}
{{- define "gangyard.schedules" -}}
{{ if not (or .Values.topologyOnly .Values.shadow.enabled) }}true{{ end }}
{{- end }}

{{/* The components that run, with their ports. */}}
{{- define "gangyard.components" -}}
{{- if .Values.shadow.enabled }}
shadow: {metrics: 9464}
{{- else }}
topology: {grpc: 7472, metrics: 9466}
{{- end }}
{{- if include "gangyard.schedules" . }}
admission: {grpc: 7470, metrics: 9464, webhook: 9443}
placement: {grpc: 7471, metrics: 9465}
{{- if .Values.dashboard.enabled }}
dashboard: {https: 7480}
{{- end }}
{{- end }}
{{- end }}

{{- define "gangyard.selector" -}}
app.kubernetes.io/name: gangyard
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "gangyard.labels" -}}
{{- $root := first . -}}
{{ include "gangyard.selector" (last .) }}
app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/* The metadata of a component's namespaced object. Takes the root and the component. */}}
{{- define "gangyard.metadata" -}}
name: gangyard-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "gangyard.labels" . | nindent 2 }}
{{- end }}

{{/* What every pod's spec has. Takes the root and a component. */}}
{{- define "gangyard.pod" -}}
{{- $values := (first .).Values -}}
serviceAccountName: gangyard-{{ last . }}
enableServiceLinks: false
securityContext: {{ toJson $values.pods.securityContext }}
{{- with $values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $field, $value := pick $values.pods "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "gangyard.podLabels" -}}
{{ merge (include "gangyard.labels" . | fromYaml) (first .).Values.pods.labels | toJson }}
{{- end }}

{{/* What every container has. */}}
{{- define "gangyard.container" -}}
{{- $image := .Values.image -}}
{{- $repository := required "image.repository is required: build the Dockerfile, push it to your registry, and name it here" $image.repository -}}
{{- $version := printf ":%s" ($image.tag | default .Chart.AppVersion) -}}
image: {{ print $repository (empty $image.digest | ternary $version (print "@" $image.digest)) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
command: [gangyard]
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* For a container with a port named metrics. */}}
{{- define "gangyard.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 150
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{/* The spec of a Job that runs one command. Takes the root, the arguments and a component. */}}
{{- define "gangyard.job" -}}
{{- $root := first . -}}
backoffLimit: 3
activeDeadlineSeconds: 600
template:
  metadata:
    labels: {{ include "gangyard.podLabels" . }}
    annotations: {{ toJson $root.Values.pods.annotations }}
  spec:
    {{- include "gangyard.pod" . | nindent 4 }}
    restartPolicy: Never
    containers:
      - name: {{ last . }}
        {{- include "gangyard.container" $root | nindent 8 }}
        args: {{ index . 1 | toJson }}
        resources: {{ toJson $root.Values.jobs.resources }}
        volumeMounts: [{name: tmp, mountPath: /tmp}]
    volumes: [{name: tmp, emptyDir: {}}]
{{- end }}

{{/* Takes a weight: the lightest is made first. */}}
{{- define "gangyard.hook" -}}
annotations:
  helm.sh/hook: pre-install,pre-upgrade
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- define "gangyard.outputs" -}}
{{ dig "topology" "outputs" dict .Values.config.gangyard | toJson }}
{{- end }}
