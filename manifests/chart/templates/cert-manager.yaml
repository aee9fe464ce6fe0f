{{- if not .Values.caBundle }}
{{- $namespace := include "tierguard.namespace" . }}
{{- $labels := include "tierguard.labels" . -}}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: tierguard-self-signed
  namespace: {{ quote $namespace }}
  labels: {{ $labels }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: tierguard-ca
  namespace: {{ quote $namespace }}
  labels: {{ $labels }}
spec:
  isCA: true
  commonName: tierguard-ca
  secretName: tierguard-ca
  duration: 87600h
  # Renewing an authority does not reissue what it signed, so its key must stay the same.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: tierguard-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: tierguard-ca
  namespace: {{ quote $namespace }}
  labels: {{ $labels }}
spec:
  ca: {secretName: tierguard-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: tierguard-tls
  namespace: {{ quote $namespace }}
  labels: {{ $labels }}
spec:
  dnsNames: [tierguard.{{ $namespace }}.svc]
  usages: [digital signature, server auth]
  secretName: tierguard-tls
  duration: 2160h
  renewBefore: 720h
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {kind: Issuer, name: tierguard-ca}
{{- end }}
