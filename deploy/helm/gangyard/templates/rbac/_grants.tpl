{{/* Takes root, component and hook. */}}
{{- define "gangyard.account" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gangyard.metadata" (list .root .component) | nindent 2 }}
  {{- if .hook }}
  {{- include "gangyard.hook" 0 | nindent 2 }}
  {{- end }}
{{- end }}

{{/*
A role with `rules`, bound to the component's account or else to `subjects`. It holds in
`namespace`, or without one in the whole cluster.
*/}}
{{- define "gangyard.grant" }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := omit (include "gangyard.metadata" (list .root .component) | fromYaml) "namespace" }}
{{- with .namespace }}
{{- $_ := set $metadata "namespace" . }}
{{- end }}
{{- if .hook }}
{{- $_ := merge $metadata (include "gangyard.hook" 0 | fromYaml) }}
{{- end }}
{{- $account := dict "kind" "ServiceAccount" "name" $metadata.name "namespace" .root.Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- trim .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $metadata.name }}}
subjects: {{ hasKey . "subjects" | ternary .subjects (list $account) | toJson }}
{{- end }}

{{/* Takes the Leases' names. */}}
{{- define "gangyard.rules.leases" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: {{ toJson . }}
  verbs: [get, watch, update, patch]
{{- end }}

{{- define "gangyard.rules.peers" }}
# To refuse to start beside Kueue or Volcano.
- {apiGroups: [apps], resources: [deployments], verbs: [list]}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [c1f6bfd2.kueue.x-k8s.io, volcano, vc-controller-manager]
  verbs: [list]
{{- end }}

{{- define "gangyard.rules.reviews" }}
# To check callers.
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end }}

{{/* The kinds of job that have a suspend field, by API group. */}}
{{- define "gangyard.jobKinds" }}
{{- $kinds := dict
  "batch" (list "jobs")
  "jobset.x-k8s.io" (list "jobsets")
  "kubeflow.org" (list "jaxjobs" "mpijobs" "paddlejobs" "pytorchjobs" "tfjobs" "xgboostjobs")
  "ray.io" (list "rayclusters" "rayjobs")
  "trainer.kubeflow.org" (list "trainjobs")
  "workload.codeflare.dev" (list "appwrappers") }}
{{- range .Values.config.gangyard.jobKinds }}
{{- $group := splitList "/" .apiVersion | first }}
{{- $_ := set $kinds $group (append (get $kinds $group | default list) .plural) }}
{{- end }}
{{- toJson $kinds }}
{{- end }}

{{/* The kinds that users submit. Takes the root and the verbs. */}}
{{- define "gangyard.rules.work" }}
{{- $kinds := include "gangyard.jobKinds" (first .) | fromJson }}
{{- range $group, $plurals := $kinds }}
- {apiGroups: [{{ quote $group }}], resources: {{ toJson $plurals }}, verbs: {{ last $ }}}
{{- end }}
- {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: {{ last . }}}
- {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: {{ last . }}}
- {apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io], resources: [podgroups], verbs: {{ last . }}}
{{- end }}

{{/* The cluster's policy. Takes the verbs. */}}
{{- define "gangyard.rules.policy" }}
- apiGroups: [kueue.x-k8s.io]
  resources:
    - admissionchecks
    - clusterqueues
    - cohorts
    - localqueues
    - provisioningrequestconfigs
    - resourceflavors
    - topologies
    - workloadpriorityclasses
  verbs: {{ . }}
- {apiGroups: [scheduling.volcano.sh], resources: [queues, namespacequeues], verbs: {{ . }}}
- {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: {{ . }}}
{{- end }}
