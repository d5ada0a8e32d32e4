{{- if and .Values.podDisruptionBudget.enabled (gt (int .Values.replicas) 1) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "doorbell.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # A replica that is not ready protects nothing, and must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "doorbell.selector" . | nindent 6 }}
{{- end }}
