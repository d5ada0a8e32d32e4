apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "doorbell.metadata" . | nindent 2 }}
data:
  doorbell.yaml: |
    {{- include "doorbell.config" . | nindent 4 }}
