{{- if not .Values.leaderElection.existingPeerSecret }}
{{- $name := include "doorbell.peerSecret" . }}
{{- /* Old and new replicas must share a key during an upgrade. */}}
{{- $installed := lookup "v1" "Secret" .Release.Namespace $name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "doorbell.labels" . | nindent 4 }}
data:
  key: {{ dig "data" "key" (randAlphaNum 48 | b64enc) $installed | quote }}
{{- end }}
