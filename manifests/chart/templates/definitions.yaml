{{- /* Helm never upgrades what is in crds/, so the definitions are ordinary resources. */}}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
---
{{ $.Files.Get $path }}
{{- end }}
