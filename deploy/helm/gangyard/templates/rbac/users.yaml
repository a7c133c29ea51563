{{- define "gangyard.rules.reader" }}
- apiGroups: [kueue.x-k8s.io]
  resources: [clusterqueues, cohorts, resourceflavors, topologies, workloadpriorityclasses]
  verbs: [get, list, watch]
- {apiGroups: [scheduling.volcano.sh], resources: [queues], verbs: [get, list, watch]}
- {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [get, list, watch]}
{{- end }}

{{- define "gangyard.rules.viewer" }}
{{- include "gangyard.rules.reader" . }}
{{- include "gangyard.rules.work" (list . "[get, list, watch]") }}
- {apiGroups: [kueue.x-k8s.io], resources: [localqueues, workloads], verbs: [get, list, watch]}
- {apiGroups: [scheduling.volcano.sh], resources: [namespacequeues], verbs: [get, list, watch]}
{{- end }}

{{- /* No Volcano Commands, since one may close a queue. */}}
{{- define "gangyard.rules.tenant" }}
{{- include "gangyard.rules.work" (list . "[create, update, patch, delete]") }}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [create, delete]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads/lease], verbs: [update]}
{{- end }}

{{- define "gangyard.rules.admin" }}
{{- include "gangyard.rules.policy" "[get, list, watch, create, update, patch, delete]" }}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads, workloads/status], verbs: [update, patch]}
- {apiGroups: [bus.volcano.sh], resources: [commands], verbs: [get, list, watch, create, delete]}
- {apiGroups: [""], resources: [namespaces, nodes, pods], verbs: [get, list, watch]}
# For `gangyard lint`.
- {apiGroups: [""], resources: [limitranges], verbs: [list]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [volcano-vgpu-device-config], verbs: [list]}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
- {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceclaimtemplates, resourceslices], verbs: [list]}
- {apiGroups: [trainer.kubeflow.org], resources: [trainingruntimes, clustertrainingruntimes], verbs: [list]}
- {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list]}
- {apiGroups: [nodeinfo.volcano.sh], resources: [numatopologies], verbs: [list]}
{{- if .Values.features.closures }}
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
{{- end }}
{{- end }}

{{- $callers := dict "root" . "component" "caller" "subjects" .Values.rbac.callers }}
{{- if not .Values.shadow.enabled }}
{{- include "gangyard.grant" (merge (dict "rules" (include "gangyard.rules.reader" .)) $callers) }}
{{- end }}

{{- if include "gangyard.schedules" . }}
{{- /* Each role gathers every ClusterRole that has its label, so others can add their kinds. */}}
{{- $partOf := dict "viewer" (list "viewer" "tenant" "admin") "tenant" (list "tenant" "admin") "admin" (list "admin") }}
{{- range $role, $wholes := $partOf }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gangyard-{{ $role }}
  labels:
    {{- include "gangyard.labels" (list $ $role) | nindent 4 }}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {rbac.gangyard.dev/aggregate-to-{{ $role }}: "true"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gangyard-{{ $role }}-rules
  labels:
    {{- include "gangyard.labels" (list $ $role) | nindent 4 }}
    {{- range $wholes }}
    rbac.gangyard.dev/aggregate-to-{{ . }}: "true"
    {{- end }}
rules:
  {{- include (print "gangyard.rules." $role) $ | trim | nindent 2 }}
{{- end }}

{{- /* `kubectl gangyard` reads the Lease, and forwards a port. Its token decides the rest. */}}
{{- $find := "- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gangyard-admission], verbs: [get]}" }}
{{- $forward := `- {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}` }}
{{- include "gangyard.grant" (merge (dict "namespace" "kube-system" "rules" $find) $callers) }}
{{- include "gangyard.grant" (merge (dict "namespace" .Release.Namespace "rules" $forward) $callers) }}
{{- end }}
