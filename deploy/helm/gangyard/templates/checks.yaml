{{- if has .Release.Namespace (list "kube-system" "default") }}
{{- fail "install Gangyard in a namespace of its own, such as gangyard-system: whoever may call it may forward the ports of that namespace's pods" }}
{{- end }}
{{- if and .Values.topologyDataClaim (gt (int .Values.topology.replicas) 1) }}
{{- fail "topologyDataClaim needs topology.replicas: 1, since one process at a time can use the folder" }}
{{- end }}
{{- if and .Values.shadow.enabled .Values.topologyOnly }}
{{- fail "set shadow.enabled or topologyOnly, not both: shadow mode has the topology service too" }}
{{- end }}
{{- range $key, $_ := .Values.pods.labels }}
{{- if regexMatch `^(kueue\.x-k8s\.io|scheduling\.x-k8s\.io|gangyard\.dev)/` $key }}
{{- fail (printf "pods.labels: %s would make Gangyard's own pods wait for Gangyard" $key) }}
{{- end }}
{{- end }}
{{- if and .Values.config.gangyard.tpuSlices (include "gangyard.schedules" .) (not .Values.features.tpuSlices) }}
{{- fail "config.gangyard.tpuSlices needs the rights of features.tpuSlices" }}
{{- end }}
