{{- if .Values.networkPolicy.enabled }}
{{- if and .Values.ingress.enabled (not .Values.networkPolicy.webhooksFrom) }}
{{- fail "networkPolicy.webhooksFrom must admit the ingress controller, or no webhook gets through" }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "doorbell.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "doorbell.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: api}]
      from:
        - podSelector:
            matchLabels:
              {{- include "doorbell.selector" . | nindent 14 }}
        {{- with .Values.networkPolicy.apiFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    {{- /* A rule with an empty `from` would admit everyone. */}}
    {{- with .Values.networkPolicy.webhooksFrom }}
    - ports: [{port: webhooks}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
