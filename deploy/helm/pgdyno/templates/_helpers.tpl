{{/* Short enough that a Job's revision and a pod's index still fit in a label. */}}
{{- define "pgdyno.name" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "pgdyno.host" -}}
{{ required "Set database.host to the server." .Values.database.host }}
{{- end }}

{{/* Kubernetes would read $(NAME) and $$ in an argument or a variable. */}}
{{- define "pgdyno.literal" -}}
{{ if and (kindIs "float64" .) (eq (floor .) .) }}{{ int64 . | quote }}{{ else }}{{ toString . | replace "$" "$$" | toJson }}{{ end }}
{{- end }}

{{- define "pgdyno.container" -}}
image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* An entry for initContainers: it starts before the application and stops after it. */}}
{{- define "pgdyno.sidecar" -}}
- name: pgdyno-proxy
  restartPolicy: Always
  {{- include "pgdyno.container" . | nindent 2 }}
  args:
    - proxy
    - --listen=127.0.0.1:6543
    - --metrics=0.0.0.0:9543
    - {{ printf "--upstream=host=%s port=%v sslmode=%s" (include "pgdyno.host" .) .Values.database.port .Values.database.sslmode | quote }}
    {{- range .Values.proxy.args }}
    - {{ include "pgdyno.literal" . }}
    {{- end }}
  ports:
    - {name: pgdyno-metrics, containerPort: 9543}
  startupProbe:
    httpGet: {path: /healthz, port: 9543}
    periodSeconds: 1
    failureThreshold: 30
  resources: {{ toJson .Values.proxy.resources }}
{{- end }}
