{{- if .Values.ingress.enabled }}
{{- if not .Values.config.receivers }}
{{- fail "ingress.enabled exposes webhook receivers, but config.receivers is empty" }}
{{- end }}
{{- $host := required "ingress.enabled needs ingress.host" .Values.ingress.host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "doorbell.metadata" . | nindent 2 }}
  {{- with .Values.ingress.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - hosts: [{{ $host | quote }}]
      secretName: {{ . | quote }}
  {{- end }}
  rules:
    - host: {{ $host | quote }}
      http:
        paths:
          - path: /webhooks/
            pathType: Prefix
            backend:
              service:
                name: {{ include "doorbell.fullname" . }}
                port:
                  name: webhooks
{{- end }}
