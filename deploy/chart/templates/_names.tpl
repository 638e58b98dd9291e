{{- define "slotwise.name" -}}
{{ ternary .Release.Name (printf "%s-slotwise" .Release.Name) (contains "slotwise" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "slotwise.labels" -}}
app.kubernetes.io/name: slotwise
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "slotwise.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "slotwise.tokenSecret" -}}
{{ .Values.server.tokenSecret | default (printf "%s-tokens" (include "slotwise.name" .)) }}
{{- end }}

{{- define "slotwise.tlsSecret" -}}
{{ .Values.server.tlsSecret | default (printf "%s-tls" (include "slotwise.name" .)) }}
{{- end }}
