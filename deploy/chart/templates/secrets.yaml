{{- if .Values.server.enabled }}
{{- if not .Values.server.tokenSecret }}
{{- $old := lookup "v1" "Secret" .Release.Namespace (include "slotwise.tokenSecret" .) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "slotwise.tokenSecret" . }}
  labels: {{- include "slotwise.labels" . | nindent 4 }}
data:
  {{- range list "admin-token" "agents-token" }}
  {{ . }}: {{ dig "data" . (printf "slotwise_%s" (randAlphaNum 43) | b64enc) $old }}
  {{- end }}
{{- end }}
{{- if not .Values.server.tlsSecret }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace (include "slotwise.tlsSecret" .)).data }}
{{- if not $data }}
{{- $service := printf "%s.%s.svc" (include "slotwise.name" .) .Release.Namespace }}
{{- $ca := genCA "Slotwise CA" 3650 }}
{{- $own := genSignedCert (include "slotwise.name" .) (list "127.0.0.1") (list $service "localhost") 3650 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $own.Cert) "tls.key" (b64enc $own.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ include "slotwise.tlsSecret" . }}
  labels: {{- include "slotwise.labels" . | nindent 4 }}
data: {{- toYaml $data | nindent 2 }}
{{- end }}
{{- end }}
