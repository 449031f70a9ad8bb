{{- /* Each provider has a Secret of its own, so that an upgrade can change provider. OpenShift's is named on the Service. */}}
{{- if .Values.webhook.enabled }}
{{- if eq .Values.certificates.provider "builtin" }}
# The webhook fills it. It is here so that an uninstall takes the keys away.
apiVersion: v1
kind: Secret
metadata:
  {{- include "gpupack.metadata" (list . "webhook" "gpupack-webhook-tls") | nindent 2 }}
type: Opaque
{{- else if eq .Values.certificates.provider "cert-manager" }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "gpupack.metadata" (list . "webhook") | nindent 2 }}
spec:
  secretName: gpupack-webhook-cert-manager
  dnsNames: [gpupack-webhook.{{ .Release.Namespace }}.svc]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef:
    {{- .Values.certificates.issuerRef | default (dict "kind" "Issuer" "name" "gpupack-ca") | toYaml | nindent 4 }}
{{- if not .Values.certificates.issuerRef }}
---
# A long-lived CA between the two issuers, so that renewing the serving certificate leaves caBundle as it is.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "gpupack.metadata" (list . "webhook" "gpupack-ca") | nindent 2 }}
spec:
  ca: {secretName: gpupack-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "gpupack.metadata" (list . "webhook" "gpupack-ca") | nindent 2 }}
spec:
  isCA: true
  commonName: gpupack-ca
  secretName: gpupack-ca
  duration: 87600h0m0s
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: gpupack-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "gpupack.metadata" (list . "webhook" "gpupack-self-signed") | nindent 2 }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
{{- end }}
