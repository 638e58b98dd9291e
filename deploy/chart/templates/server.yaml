{{- if .Values.server.enabled }}
{{- $name := include "slotwise.name" . }}
{{- $postgres := .Values.server.postgres }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "slotwise.labels" . | nindent 4 }}
spec:
  selector: {{- include "slotwise.labels" . | nindent 4 }}
    app.kubernetes.io/component: server
  ports:
    - {name: https, port: 7568, targetPort: https}
{{- if not $postgres.url }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  labels: {{- include "slotwise.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: {{ .Values.server.storage.size | quote }}}}
  {{- with .Values.server.storage.storageClassName }}
  storageClassName: {{ . | quote }}
  {{- end }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "slotwise.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.server.replicas }}
  {{- if not $postgres.url }}
  strategy: {type: Recreate}  # SQLite takes one server
  {{- end }}
  selector:
    matchLabels: {{- include "slotwise.labels" . | nindent 6 }}
      app.kubernetes.io/component: server
  template:
    metadata:
      labels: {{- include "slotwise.labels" . | nindent 8 }}
        app.kubernetes.io/component: server
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.server.nodeSelector }}
      tolerations: {{ toJson .Values.server.tolerations }}
      securityContext: {runAsNonRoot: true, runAsUser: 7568, fsGroup: 7568, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: slotwise
          {{- include "slotwise.image" . | nindent 10 }}
          args:
            - serve
            - --listen=0.0.0.0:7568
            - {{ printf "--db=%s" ($postgres.url | default "/var/lib/slotwise/ledger.db") | quote }}
            - --tls-cert=/etc/slotwise-tls/tls.crt
            - --tls-key=/etc/slotwise-tls/tls.key
            - --log-format=json
          env:
            - {name: XDG_STATE_HOME, value: /tmp}
            - {name: SLOTWISE_TOKEN, valueFrom: {secretKeyRef: {name: {{ include "slotwise.tokenSecret" . | quote }}, key: admin-token}}}
            - {name: SLOTWISE_AGENTS_TOKEN, valueFrom: {secretKeyRef: {name: {{ include "slotwise.tokenSecret" . | quote }}, key: agents-token}}}
            {{- with $postgres.passwordSecret }}
            - {name: PGPASSWORD, valueFrom: {secretKeyRef: {name: {{ . | quote }}, key: password}}}
            {{- end }}
          ports:
            - {name: https, containerPort: 7568}
          startupProbe: {httpGet: {path: /healthz, port: https, scheme: HTTPS}, periodSeconds: 3, failureThreshold: 100, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: https, scheme: HTTPS}, periodSeconds: 30, timeoutSeconds: 10}
          readinessProbe: {httpGet: {path: /readyz, port: https, scheme: HTTPS}, periodSeconds: 5, timeoutSeconds: 5}
          resources: {{ toJson .Values.server.resources }}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: tls, mountPath: /etc/slotwise-tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if not $postgres.url }}
            - {name: ledger, mountPath: /var/lib/slotwise}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
      volumes:
        - {name: tls, secret: {secretName: {{ include "slotwise.tlsSecret" . | quote }}, defaultMode: 0440}}
        - {name: tmp, emptyDir: {}}
        {{- if not $postgres.url }}
        - {name: ledger, persistentVolumeClaim: {claimName: {{ $name }}}}
        {{- end }}
{{- end }}
