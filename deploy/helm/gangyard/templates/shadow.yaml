{{- if .Values.shadow.enabled }}
{{- $own := .Values.shadow }}
{{- $scope := list . "shadow" }}
{{- $metrics := (include "gangyard.components" . | fromYaml).shadow.metrics }}
{{- $config := or .Values.config.gangyard .Values.config.kueue .Values.config.volcano | empty | ternary "" (include "gangyard.config.admission" .) }}
{{- with $config }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gangyard.metadata" $scope | nindent 2 }}
data:
  config.yaml: |
    {{- . | nindent 4 }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gangyard.metadata" $scope | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "gangyard.selector" "shadow" | nindent 6 }}
  template:
    metadata:
      labels: {{ include "gangyard.podLabels" $scope }}
      annotations: {{ merge (dict "checksum/config" (sha256sum $config)) .Values.pods.annotations | toJson }}
    spec:
      {{- /* It has no priority class, so that it displaces no job. */}}
      {{- include "gangyard.pod" $scope | nindent 6 }}
      containers:
        - name: shadow
          {{- include "gangyard.container" . | nindent 10 }}
          # The API and the dashboard stay on loopback, so only a port-forward reaches them.
          args:
            - up
            - --in-cluster
            - --shadow
            - --metrics-listen={{ .Values.pods.listenHost }}:{{ $metrics }}
            - --log-level={{ .Values.logLevel }}
            {{- if $config }}
            - --config=/etc/gangyard/config/config.yaml
            {{- end }}
            {{- if dig "topology" "sources" list .Values.config.gangyard }}
            - --data-dir=/tmp/data
            {{- end }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env: {{ toJson $own.extraEnv }}
          ports:
            - {name: metrics, containerPort: {{ $metrics }}}
          {{- include "gangyard.probes" . | nindent 10 }}
          resources: {{ toJson $own.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $config }}
            - {name: config, mountPath: /etc/gangyard/config, readOnly: true}
            {{- end }}
            {{- range $own.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if $config }}
        - {name: config, configMap: {name: gangyard-shadow}}
        {{- end }}
        {{- range $own.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
