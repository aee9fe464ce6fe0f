# Written by manifests/render.sh from the chart. Edit the chart, not this file.
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: tierguard-critical-pods
  namespace: "tierguard-system"
  labels: {app.kubernetes.io/name: tierguard}
# GKE admits a pod of a system class only to a namespace that has a quota for that class.
spec:
  hard: {pods: "999"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tierguard
  namespace: "tierguard-system"
  labels: {app.kubernetes.io/name: tierguard}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: tierguard
      app.kubernetes.io/component: server
---
apiVersion: v1
kind: Service
metadata:
  name: tierguard
  namespace: "tierguard-system"
  labels: {app.kubernetes.io/name: tierguard}
spec:
  selector:
    app.kubernetes.io/name: tierguard
    app.kubernetes.io/component: server
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: ops, port: 8080, targetPort: ops}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tierguard
  namespace: "tierguard-system"
  labels: {app.kubernetes.io/name: tierguard}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: tierguard
      app.kubernetes.io/component: server
  template:
    metadata:
      annotations:
        linkerd.io/inject: disabled
        consul.hashicorp.com/connect-inject: "false"
      labels:
        sidecar.istio.io/inject: "false"
        istio.io/dataplane-mode: none
        kuma.io/sidecar-injection: disabled
        app.kubernetes.io/name: tierguard
        app.kubernetes.io/component: server
    spec:
      serviceAccountName: tierguard
      priorityClassName: system-cluster-critical
      # 10 s of preStop, then up to 20 s of draining, and some to spare.
      terminationGracePeriodSeconds: 40
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      nodeSelector: {"kubernetes.io/os":"linux"}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tierguard
              app.kubernetes.io/component: server
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tierguard
              app.kubernetes.io/component: server
      containers:
        - name: tierguard
          image: "tierguard:0.1.0"
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 250m
              memory: 320Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          args:
            - serve
            - --max-mode=Enforce
            - --resource-quota-mode=Enforce
            - --namespace=tierguard-system
            - --exempt-namespaces=cert-manager,kube-system,tierguard-system
            - "--scheduler-users=system:kube-scheduler"
            - --reclaim-deadline=5m
            - "--host=0.0.0.0"
            - --port=8443
            - --ops-port=8080
            - --tls-cert=/etc/tierguard/tls/tls.crt
            - --tls-key=/etc/tierguard/tls/tls.key
            - --audit-log=-
          ports:
            - {name: webhook, containerPort: 8443}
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
      volumes:
        # In memory, so that a slow disk cannot stall the worker's heartbeat file.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        - name: tls
          secret: {secretName: tierguard-tls}
