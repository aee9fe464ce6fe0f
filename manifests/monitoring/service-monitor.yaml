apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: tierguard
spec:
  # The alerts select job="tierguard", which is the Service's name.
  selector:
    matchLabels: {app.kubernetes.io/name: tierguard}
  endpoints:
    - {port: ops, path: /metrics, interval: 30s}
