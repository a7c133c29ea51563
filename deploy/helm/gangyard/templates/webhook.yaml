{{- if include "gangyard.schedules" . }}
apiVersion: v1
kind: Service
metadata:
  {{- include "gangyard.metadata" (list . "webhook") | nindent 2 }}
spec:
  selector:
    {{- include "gangyard.selector" "admission" | nindent 4 }}
  ports:
    - name: webhook
      port: {{ (include "gangyard.components" . | fromYaml).admission.webhook }}
      targetPort: webhook
{{- range list "Mutating" "Validating" }}
---
# Admission fills it in. The release owns it, so that no webhook outlives `helm uninstall`.
apiVersion: admissionregistration.k8s.io/v1
kind: {{ . }}WebhookConfiguration
metadata:
  name: gangyard
  labels:
    {{- include "gangyard.labels" (list $ "webhook") | nindent 4 }}
{{- end }}
{{- end }}
