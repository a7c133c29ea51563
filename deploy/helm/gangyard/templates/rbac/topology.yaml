{{- define "gangyard.rules.topology" }}
{{- $outputs := include "gangyard.outputs" . | fromJson }}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [volcano-vgpu-device-config], verbs: [list, watch]}
- {apiGroups: [kueue.x-k8s.io], resources: [topologies], verbs: [list, watch]}
- {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [list, watch]}
- {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, watch]}
- {apiGroups: [nodeinfo.volcano.sh], resources: [numatopologies], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices], verbs: [list, watch]}
- {apiGroups: [topology.volcano.sh], resources: [hypernodes/status], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
{{- include "gangyard.rules.reviews" . }}
{{- if and .Values.features.closures (not .Values.topologyOnly) }}
# features.closures
- {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
{{- end }}
{{- if hasKey $outputs "nodeLabels" }}
# topology.outputs.nodeLabels
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
{{- end }}
{{- if hasKey $outputs "hyperNodes" }}
# topology.outputs.hyperNodes
- {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [create, patch, delete]}
{{- end }}
{{- range dig "topology" "sources" list .Values.config.gangyard }}
{{- if and (hasKey . "volcano") (not (.volcano).file) }}
# A source that reads Volcano's discovery configuration.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ ((.volcano).configMap).name | default "volcano-controller-configmap" | quote }}]
  verbs: [get, list, watch]
{{- end }}
{{- end }}
{{- range .Values.topology.extraRules }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "gangyard.rules.topology.system" }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [gangyard-closures], verbs: [get, list, watch]}
{{- if and .Values.features.closures (not .Values.topologyOnly) }}
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [gangyard-closures], verbs: [update]}
{{- end }}
{{- if include "gangyard.outputs" . | fromJson }}
{{- include "gangyard.rules.leases" (list "gangyard-hypernodes" "gangyard-node-labels") }}
{{- end }}
{{- end }}

{{- if not .Values.shadow.enabled }}
{{- $own := dict "root" . "component" "topology" }}
{{- include "gangyard.account" $own }}
{{- include "gangyard.grant" (merge (dict "rules" (include "gangyard.rules.topology" .)) $own) }}
{{- include "gangyard.grant" (merge (dict "namespace" "kube-system" "rules" (include "gangyard.rules.topology.system" .)) $own) }}
{{- end }}
