{{- define "gangyard.rules.admission" }}
{{- $features := .Values.features }}
{{- $read := "[get, list, watch]" }}
{{- include "gangyard.rules.policy" $read }}
{{- include "gangyard.rules.work" (list . $read) }}
- {apiGroups: [""], resources: [limitranges, namespaces, nodes, pods], verbs: {{ $read }}}
- {apiGroups: [apps], resources: [statefulsets], verbs: {{ $read }}}
- {apiGroups: [apps], resources: [daemonsets, deployments, replicasets], verbs: [get, list]}
- {apiGroups: [batch], resources: [cronjobs], verbs: [get, list]}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: {{ $read }}}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: {{ $read }}}
- {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: {{ $read }}}
- {apiGroups: [trainer.kubeflow.org], resources: [trainingruntimes, clustertrainingruntimes], verbs: {{ $read }}}
- {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: {{ $read }}}
- {apiGroups: [accelerator.gke.io], resources: [slices], verbs: {{ $read }}}
- {apiGroups: [bus.volcano.sh], resources: [commands], verbs: [get, list, watch, delete]}
- {apiGroups: [""], resources: [events], verbs: [list, create, patch]}
# For `gangyard get`.
- {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices], verbs: [list]}
- {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list]}
- {apiGroups: [nodeinfo.volcano.sh], resources: [numatopologies], verbs: [list]}
# Queues and Workloads.
- {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues, localqueues, resourceflavors], verbs: [patch]}
- apiGroups: [kueue.x-k8s.io]
  resources: [admissionchecks/status, clusterqueues/status, cohorts/status, localqueues/status, workloads/status]
  verbs: [patch]
- {apiGroups: [scheduling.volcano.sh], resources: [queues], verbs: [create]}
- apiGroups: [scheduling.volcano.sh]
  resources: [queues, queues/status, namespacequeues, namespacequeues/status]
  verbs: [patch]
# Starting and stopping work. Where owner references are policed, owning takes `finalizers`.
{{- range $group, $plurals := include "gangyard.jobKinds" . | fromJson }}
- {apiGroups: [{{ quote $group }}], resources: {{ toJson $plurals }}, verbs: [update, patch, delete]}
- {apiGroups: [{{ quote $group }}], resources: [{{ join "/finalizers, " $plurals }}/finalizers], verbs: [update]}
{{- end }}
- {apiGroups: [batch], resources: [jobs/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods], verbs: [patch, delete]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [apps], resources: [statefulsets, deployments/scale], verbs: [patch]}
- {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [patch]}
- {apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io], resources: [podgroups, podgroups/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods/finalizers], verbs: [update]}
- {apiGroups: [apps], resources: [statefulsets/finalizers], verbs: [update]}
- {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets/finalizers], verbs: [update]}
- {apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io], resources: [podgroups/finalizers], verbs: [update]}
# The webhook, which it proves with dry runs, and the CRDs' upgrades and conversion.
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [gangyard]
  verbs: [get, update]
- {apiGroups: [batch], resources: [jobs], verbs: [create]}
- {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues, localqueues], verbs: [create]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: {{ $read }}}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
    - admissionchecks.kueue.x-k8s.io
    - clusterqueues.kueue.x-k8s.io
    - cohorts.kueue.x-k8s.io
    - localqueues.kueue.x-k8s.io
    - provisioningrequestconfigs.kueue.x-k8s.io
    - resourceflavors.kueue.x-k8s.io
    - topologies.kueue.x-k8s.io
    - workloadpriorityclasses.kueue.x-k8s.io
    - workloads.kueue.x-k8s.io
    - commands.bus.volcano.sh
    - hypernodes.topology.volcano.sh
    - jobs.batch.volcano.sh
    - namespacequeues.scheduling.volcano.sh
    - podgroups.scheduling.volcano.sh
    - queues.scheduling.volcano.sh
    - podgroups.scheduling.x-k8s.io
  verbs: [update]
{{- include "gangyard.rules.peers" . }}
# To see a peer's webhooks, and to lift the placeholder of `gangyard takeover`.
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  verbs: [list]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
  resourceNames: [gangyard-takeover-placeholder]
  verbs: [get, delete]
{{- include "gangyard.rules.reviews" . }}
{{- if $features.apply }}
# features.apply
{{- $write := "[create, patch, delete]" }}
{{- include "gangyard.rules.policy" $write }}
{{- include "gangyard.rules.work" (list . $write) }}
- {apiGroups: [""], resources: [namespaces], verbs: [create, patch]}
- {apiGroups: [""], resources: [limitranges, pods], verbs: {{ $write }}}
- {apiGroups: [apps], resources: [deployments, statefulsets], verbs: {{ $write }}}
- {apiGroups: [batch], resources: [cronjobs], verbs: {{ $write }}}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: {{ $write }}}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: {{ $write }}}
- {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: {{ $write }}}
- {apiGroups: [trainer.kubeflow.org], resources: [trainingruntimes, clustertrainingruntimes], verbs: {{ $write }}}
{{- end }}
{{- if $features.volcanoJobs }}
# features.volcanoJobs
- {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [patch, delete]}
- {apiGroups: [batch.volcano.sh], resources: [jobs/status, jobs/finalizers], verbs: [update]}
- {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [create, update]}
- {apiGroups: [""], resources: [pods], verbs: [create]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, create]}
{{- end }}
{{- if $features.volcanoJobSvc }}
# features.volcanoJobSvc
- {apiGroups: [""], resources: [configmaps], verbs: [get, create, patch, delete]}
- {apiGroups: [""], resources: [services], verbs: [get, create, delete]}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, create, delete]}
{{- end }}
{{- if $features.volcanoJobSsh }}
# features.volcanoJobSsh
- {apiGroups: [""], resources: [secrets], verbs: [get, create, patch, delete]}
{{- end }}
{{- if $features.provisioningRequests }}
# features.provisioningRequests
- {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [create, delete]}
- {apiGroups: [""], resources: [podtemplates], verbs: [create, patch, delete]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads/finalizers], verbs: [update]}
{{- end }}
{{- if $features.tpuSlices }}
# features.tpuSlices
- {apiGroups: [accelerator.gke.io], resources: [slices], verbs: [create, patch, delete]}
{{- end }}
{{- range .Values.admission.extraRules }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "gangyard.rules.admission.system" }}
{{- include "gangyard.rules.leases" (list "gangyard-admission") }}
# The ledger's pages are named by date, so only rbac.guard can narrow this. `get` is also for
# the peers' configuration in takeover.gangyard.dev.
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, create, update, delete]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [gangyard-usage], verbs: [patch]}
{{- end }}

{{- if include "gangyard.schedules" . }}
{{- $own := dict "root" . "component" "admission" }}
{{- include "gangyard.account" $own }}
{{- include "gangyard.grant" (merge (dict "rules" (include "gangyard.rules.admission" .)) $own) }}
{{- include "gangyard.grant" (merge (dict "namespace" "kube-system" "rules" (include "gangyard.rules.admission.system" .)) $own) }}
{{- end }}
