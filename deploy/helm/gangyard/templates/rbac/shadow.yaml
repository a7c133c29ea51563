{{- define "gangyard.rules.shadow" }}
{{- $read := "[get, list, watch]" }}
{{- include "gangyard.rules.policy" $read }}
{{- include "gangyard.rules.work" (list . $read) }}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: {{ $read }}}
- apiGroups: [""]
  resources: [limitranges, namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods]
  verbs: {{ $read }}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: {{ $read }}}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: {{ $read }}}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: {{ $read }}}
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, resourceclaims, resourceclaimtemplates, resourceslices]
  verbs: {{ $read }}
- {apiGroups: [trainer.kubeflow.org], resources: [clustertrainingruntimes, trainingruntimes], verbs: {{ $read }}}
- {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: {{ $read }}}
- {apiGroups: [nodeinfo.volcano.sh], resources: [numatopologies], verbs: {{ $read }}}
# A dry run looks whether its job exists, and a peer's Deployment names its configuration.
- {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get, list]}
- {apiGroups: [batch], resources: [cronjobs], verbs: [get, list]}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames:
    - gangyard-closures
    - kueue-manager-config
    - takeover.gangyard.dev
    - volcano-controller-configmap
    - volcano-scheduler-configmap
    - volcano-vgpu-device-config
  verbs: {{ $read }}
# It waits so for a kind that the cluster does not serve.
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [watch]}
{{- range .Values.shadow.extraRules }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- if .Values.shadow.enabled }}
{{- $own := dict "root" . "component" "shadow" }}
{{- include "gangyard.account" $own }}
{{- include "gangyard.grant" (merge (dict "rules" (include "gangyard.rules.shadow" .)) $own) }}
{{- end }}
