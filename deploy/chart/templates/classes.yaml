{{- if .Values.driver.enabled }}
{{- range $name, $own := .Values.deviceClasses }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ $name }}.slotwise.local
  labels: {{- include "slotwise.labels" $ | nindent 4 }}
spec:
  selectors:
    - cel: {expression: 'device.driver == "slotwise.local"'}
    {{- range $key, $value := pick $own "class" "type" }}
    - cel:
        expression: {{ printf "device.attributes['slotwise.local'].?%s.orValue('') == %s" $key (toJson $value) | toJson }}
    {{- end }}
  {{- with pick $own "attach" "cdi" }}
  config:
    - opaque: {driver: slotwise.local, parameters: {{ toJson . }} }
  {{- end }}
{{- end }}
{{- end }}
