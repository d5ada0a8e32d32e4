{{- if .Values.serviceMonitor.enabled }}
{{- $endpoint := dict "port" "api" "path" "/metrics" "interval" .Values.serviceMonitor.interval }}
{{- with .Values.serviceMonitor.tokenSecret }}
{{- $_ := set $endpoint "authorization" (dict "credentials" (dict "name" . "key" "token")) }}
{{- end }}
{{- with .Values.tls.existingSecret }}
{{- $ca := dict "secret" (dict "name" . "key" "ca.crt") }}
{{- $_ := set $endpoint "scheme" "https" }}
{{- $_ = set $endpoint "tlsConfig" (dict "ca" $ca "serverName" (include "doorbell.serverName" $)) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "doorbell.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "doorbell.selector" . | nindent 6 }}
  endpoints:
    {{- mergeOverwrite $endpoint .Values.serviceMonitor.endpoint | list | toYaml | nindent 4 }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "doorbell.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "doorbell.fullname" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "doorbell.labels" . | fromYaml) .Values.dashboard.labels | toYaml | nindent 4 }}
data:
  doorbell.json: {{ .Files.Get "files/dashboard.json" | fromJson | toJson | quote }}
{{- end }}
