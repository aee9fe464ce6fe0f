{{/*
CEL for matchConditions. An error in one counts as a failed call, so each optional field is
guarded with has().
*/}}

{{- define "tierguard.critical" -}}
(has(object.spec.priorityClassName) &&
 object.spec.priorityClassName in ['system-cluster-critical', 'system-node-critical'])
{{- end }}

{{/*
An update that removes the last gate or our gate, or touches one of our labels. Comparing the
labels whole comes first: it settles nearly every update, and walking a pod's tens of thousands
of labels would run out of CEL's cost budget and block the removal of its finalizers.
*/}}
{{- define "tierguard.guardedUpdate" -}}
((has(oldObject.spec.schedulingGates) &&
  (!has(object.spec.schedulingGates) ||
   ({'name': 'tierguard.dev/queue'} in oldObject.spec.schedulingGates &&
    !({'name': 'tierguard.dev/queue'} in object.spec.schedulingGates)))) ||
 (!(has(object.metadata.labels) && has(oldObject.metadata.labels) &&
    object.metadata.labels == oldObject.metadata.labels) &&
  ({{ include "tierguard.labelOnlyOn" (list "object" "oldObject") | indent 3 | trim }} ||
   {{ include "tierguard.labelOnlyOn" (list "oldObject" "object") | indent 3 | trim }})))
{{- end }}

{{/* The first object has a label of ours that the second lacks, or has with another value. */}}
{{- define "tierguard.labelOnlyOn" -}}
{{- $these := printf "%s.metadata.labels" (first .) -}}
{{- $those := printf "%s.metadata.labels" (last .) -}}
(has({{ $these }}) && {{ $these }}.exists(key,
  key.startsWith('tierguard.dev/') &&
  !(has({{ $those }}) && key in {{ $those }} &&
    {{ $those }}[key] == {{ $these }}[key])))
{{- end }}
