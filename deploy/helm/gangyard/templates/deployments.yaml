{{- $components := include "gangyard.components" . | fromYaml }}
{{- $host := .Values.pods.listenHost }}
{{- range $name, $ports := omit $components "shadow" }}
{{- $own := get $.Values $name }}
{{- $scope := list $ $name }}
{{- $configured := has $name (list "admission" "topology") }}
{{- $claim := eq $name "topology" | ternary $.Values.topologyDataClaim "" }}
{{- $annotations := deepCopy $.Values.pods.annotations }}
{{- if $configured }}
{{- $_ := set $annotations "checksum/config" (include (print "gangyard.config." $name) $ | sha256sum) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gangyard.metadata" $scope | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  # A replica that fails soon after it is Ready must not replace one that works.
  minReadySeconds: 10
  strategy:
    {{- if $claim }}
    # The old pod must have let go of the volume.
    type: Recreate
    rollingUpdate: null
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "gangyard.selector" $name | nindent 6 }}
  template:
    metadata:
      labels: {{ include "gangyard.podLabels" $scope }}
      annotations: {{ toJson $annotations }}
    spec:
      {{- include "gangyard.pod" $scope | nindent 6 }}
      automountServiceAccountToken: {{ ne $name "dashboard" }}
      {{- with $.Values.priorityClass.name }}
      priorityClassName: {{ quote . }}
      {{- end }}
      terminationGracePeriodSeconds: 30
      topologySpreadConstraints:
        {{- range $.Values.pods.spreadOver }}
        - topologyKey: {{ quote . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "gangyard.selector" $name | nindent 14 }}
        {{- end }}
      containers:
        - name: {{ $name }}
          {{- include "gangyard.container" $ | nindent 10 }}
          args:
            {{- if eq $name "dashboard" }}
            - dashboard
            - --listen={{ $host }}:{{ $ports.https }}
            - --server=gangyard-admission.{{ $.Release.Namespace }}.svc:{{ $components.admission.grpc }}
            {{- else }}
            - serve
            - {{ $name }}
            - --in-cluster
            - --listen={{ $host }}:{{ $ports.grpc }}
            - --metrics-listen={{ $host }}:{{ $ports.metrics }}
            - --log-level={{ $.Values.logLevel }}
            {{- end }}
            - --tls-dir=/etc/gangyard/tls
            {{- if $configured }}
            - --auth=kubernetes
            - --config=/etc/gangyard/config/config.yaml
            {{- end }}
            {{- if has $name (list "admission" "placement") }}
            - --advertise=$(POD_IP):{{ $ports.grpc }}
            - --topology=gangyard-topology.{{ $.Release.Namespace }}.svc:{{ $components.topology.grpc }}
            {{- end }}
            {{- if eq $name "admission" }}
            - --placement=gangyard-placement.{{ $.Release.Namespace }}.svc:{{ $components.placement.grpc }}
            - --install
            - --webhook-service={{ $.Release.Namespace }}/gangyard-webhook:{{ $ports.webhook }}
            - --webhook-listen={{ $host }}:{{ $ports.webhook }}
            {{- end }}
            {{- if and (eq $name "topology") (dig "topology" "sources" list $.Values.config.gangyard) }}
            - --data-dir=/tmp/data
            {{- end }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            {{- range $own.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            {{- range $port, $number := $ports }}
            - {name: {{ $port }}, containerPort: {{ $number }}}
            {{- end }}
          {{- if $ports.metrics }}
          {{- include "gangyard.probes" $ | nindent 10 }}
          {{- else }}
          readinessProbe:
            httpGet: {path: /, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- end }}
          # Until the Services have dropped this pod.
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          resources: {{ toJson $own.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $claim }}
            - {name: data, mountPath: /tmp/data}
            {{- end }}
            - {name: tls, mountPath: /etc/gangyard/tls, readOnly: true}
            {{- if $configured }}
            - {name: config, mountPath: /etc/gangyard/config, readOnly: true}
            {{- if $.Values.kafka.secret }}
            - {name: kafka, mountPath: /etc/gangyard/kafka, readOnly: true}
            {{- end }}
            {{- end }}
            {{- range $own.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with $claim }}
        - {name: data, persistentVolumeClaim: {claimName: {{ quote . }}}}
        {{- end }}
        - name: tls
          secret:
            secretName: {{ $.Values.certificates.managed | ternary (printf "gangyard-%s-tls" $name) (get $.Values.certificates.secrets $name) | quote }}
        {{- if $configured }}
        - {name: config, configMap: {name: gangyard-{{ $name }}}}
        {{- with $.Values.kafka.secret }}
        - {name: kafka, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- end }}
        {{- range $own.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "gangyard.metadata" $scope | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "gangyard.selector" $name | nindent 6 }}
{{- end }}
