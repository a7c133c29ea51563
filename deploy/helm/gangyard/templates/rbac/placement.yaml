{{- define "gangyard.rules.placement" }}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
- {apiGroups: [""], resources: [pods/binding], verbs: [create]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
- {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [list, watch, patch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, watch]}
# It waits so for a kind that the cluster does not serve.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [resourceclaims.resource.k8s.io]
  verbs: [watch]
{{- include "gangyard.rules.peers" . }}
{{- range .Values.placement.extraRules }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- if include "gangyard.schedules" . }}
{{- $own := dict "root" . "component" "placement" }}
{{- include "gangyard.account" $own }}
{{- include "gangyard.grant" (merge (dict "rules" (include "gangyard.rules.placement" .)) $own) }}
{{- include "gangyard.grant" (merge (dict "namespace" "kube-system" "rules" (include "gangyard.rules.leases" (list "gangyard-placement"))) $own) }}
{{- end }}
