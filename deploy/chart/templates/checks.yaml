{{- with .Values }}
{{- if and .server.enabled .ledger.url }}{{ fail "Give server.enabled or ledger.url, not both." }}{{ end }}
{{- if and .ledger.url (not .ledger.tokenSecret) }}{{ fail "ledger.url needs ledger.tokenSecret, a Secret with `agents-token`." }}{{ end }}
{{- if and .ledger.url (not .driver.enabled) }}{{ fail "Only the driver reports to a ledger. Set driver.enabled, or leave out ledger.url." }}{{ end }}
{{- if and (gt (int .server.replicas) 1) (not .server.postgres.url) }}{{ fail "Several servers need server.postgres.url." }}{{ end }}
{{- if regexMatch "^postgresql://[^/@]*:[^/@]*@|[?&]password=" .server.postgres.url }}{{ fail "Keep the password out of server.postgres.url. Use server.postgres.passwordSecret." }}{{ end }}
{{- if hasKey .driver.config "name" }}{{ fail "driver.config.name would give every node one name. Leave it out." }}{{ end }}
{{- if hasKey .driver.config "cdi_folder" }}{{ fail "Use driver.cdiDir, not driver.config.cdi_folder." }}{{ end }}
{{- end }}
