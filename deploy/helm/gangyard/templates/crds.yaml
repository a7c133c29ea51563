{{- /* RBAC can't limit creation by name, so that right exists only while this hook runs. */}}
{{- $writesHyperNodes := hasKey (include "gangyard.outputs" . | fromJson) "hyperNodes" }}
{{- if and .Values.crds.create (not .Values.shadow.enabled) (or $writesHyperNodes (not .Values.topologyOnly)) }}
{{- $arguments := list "add-crds" "--in-cluster" }}
{{- if .Values.topologyOnly }}
{{- $arguments = append $arguments "--topology-only" }}
{{- end }}
{{- include "gangyard.account" (dict "root" . "component" "crds" "hook" true) }}
{{- $rules := "- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, create]}" }}
{{- include "gangyard.grant" (dict "root" . "component" "crds" "hook" true "rules" $rules) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "gangyard.metadata" (list . "crds") | nindent 2 }}
  {{- include "gangyard.hook" 1 | nindent 2 }}
spec:
  {{- include "gangyard.job" (list . $arguments "crds") | nindent 2 }}
{{- end }}
