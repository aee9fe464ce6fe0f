{{- $namespace := include "tierguard.namespace" . }}
{{- $labels := include "tierguard.labels" . }}
{{- $server := include "tierguard.serverLabels" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tierguard
  namespace: {{ quote $namespace }}
  labels: {{ $labels }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- $server | nindent 6 }}
  template:
    metadata:
      {{- include "tierguard.podMetadata" . | nindent 6 }}
        {{- $server | nindent 8 }}
        {{- with .Values.clientCA }}
        # A new authority restarts the replicas.
        client-ca: {{ sha256sum . | trunc 16 | quote }}
        {{- end }}
    spec:
      serviceAccountName: tierguard
      priorityClassName: system-cluster-critical
      # 10 s of preStop, then up to 20 s of draining, and some to spare.
      terminationGracePeriodSeconds: 40
      {{- include "tierguard.podSettings" . | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- $server | nindent 14 }}
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- $server | nindent 14 }}
      containers:
        - name: tierguard
          {{- include "tierguard.containerSettings" . | nindent 10 }}
          args:
            - serve
            - --max-mode={{ .Values.maxMode }}
            - --resource-quota-mode={{ .Values.resourceQuotaMode }}
            - --namespace={{ $namespace }}
            - --exempt-namespaces={{ include "tierguard.exempt" . }}
            - {{ join "," .Values.schedulerUsers | print "--scheduler-users=" | quote }}
            - --reclaim-deadline={{ .Values.reclaimDeadline }}
            - {{ print "--host=" .Values.host | quote }}
            - --port={{ .Values.port }}
            - --ops-port=8080
            - --tls-cert=/etc/tierguard/tls/tls.crt
            - --tls-key=/etc/tierguard/tls/tls.key
            - --audit-log=-
            {{- with .Values.trustedCallers }}
            - --trusted-callers={{ join "," . }}
            {{- end }}
            {{- if .Values.clientCA }}
            - --client-ca=/etc/tierguard/client-ca/ca.crt
            {{- end }}
          ports:
            - {name: webhook, containerPort: {{ .Values.port }}}
            - {name: ops, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: ops}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: ops}
            periodSeconds: 5
            timeoutSeconds: 5
          # Patient, since a restart strands the replica's share of every quota for up to a minute.
          livenessProbe:
            httpGet: {path: /healthz, port: ops}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # The API server never resends a review, so keep answering until it has dropped this pod.
          lifecycle:
            preStop:
              sleep: {seconds: 10}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: tls, mountPath: /etc/tierguard/tls, readOnly: true}
            {{- if .Values.clientCA }}
            - {name: client-ca, mountPath: /etc/tierguard/client-ca, readOnly: true}
            {{- end }}
      volumes:
        # In memory, so that a slow disk cannot stall the worker's heartbeat file.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        - name: tls
          secret: {secretName: tierguard-tls}
        {{- if .Values.clientCA }}
        - name: client-ca
          configMap: {name: tierguard-client-ca}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: tierguard
  namespace: {{ quote $namespace }}
  labels: {{ $labels }}
spec:
  selector: {{- $server | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: ops, port: 8080, targetPort: ops}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tierguard
  namespace: {{ quote $namespace }}
  labels: {{ $labels }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $server | nindent 6 }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: tierguard-critical-pods
  namespace: {{ quote $namespace }}
  labels: {{ $labels }}
# GKE admits a pod of a system class only to a namespace that has a quota for that class.
spec:
  hard: {pods: "999"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical]}
{{- with .Values.clientCA }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tierguard-client-ca
  namespace: {{ quote $namespace }}
  labels: {{ $labels }}
data:
  ca.crt: {{ toJson . }}
{{- end }}
