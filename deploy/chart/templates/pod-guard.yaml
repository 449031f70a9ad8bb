{{- /* The API server evaluates this itself, so it holds while the webhook is down. */}}
{{- if .Values.webhook.enabled }}
{{- $guarded := "['admitted', 'cards', 'placement', 'retry', 'memory', 'fraction', 'container']" }}
{{- /*
On create, gpupack.io/admitted is either the webhook's or the client's. What the client sent is listed in managedFields,
and the webhook takes the mark off that list when it has seen the pod.
*/}}
{{- $sentMark := "object.metadata.?managedFields.orValue([]).exists(entry, entry.?fieldsV1[?'f:metadata'][?'f:annotations'][?'f:gpupack.io/admitted'].hasValue())" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpupack-pods
  labels:
    {{- include "gpupack.labels" (list . "webhook") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A Binding's annotations reach the pod without passing through here.
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE], scope: Namespaced}
      # A write to the status keeps whatever it does to the annotations.
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE], scope: Namespaced}
    namespaceSelector:
      {{- include "gpupack.admission.namespaceSelector" . | nindent 6 }}
  matchConditions:
    - {{ include "gpupack.admission.notOpenShift" . | indent 6 | trim }}
    # Each stage of a policy converts the whole pod again, so an ordinary create or update must end here.
    - name: touches-what-is-guarded
      expression: |-
        oldObject == null
          ? has(object.metadata.annotations) && (
              ['gpupack.io/cards', 'gpupack.io/placement', 'gpupack.io/retry'].exists(key, key in object.metadata.annotations) ||
              ('gpupack.io/admitted' in object.metadata.annotations
                ? {{ $sentMark }}
                : ['gpupack.io/gpu-limit', 'gpupack.io/memory', 'gpupack.io/fraction'].exists(key, key in object.metadata.annotations)))
          : {{ $guarded }}.exists(name,
              object.metadata.?annotations[?('gpupack.io/' + name)] != oldObject.metadata.?annotations[?('gpupack.io/' + name)])
    - name: not-our-scheduler
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:gpupack-scheduler'
  variables:
    - name: now
      expression: object.metadata.?annotations.orValue({})
    - name: before
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    - name: changed
      expression: |-
        {{ $guarded }}.filter(name,
          variables.now[?('gpupack.io/' + name)] != variables.before[?('gpupack.io/' + name)])
    - name: forged
      expression: |-
        variables.changed.filter(name, name in ['cards', 'placement'] ||
          name == 'admitted' && (oldObject != null || {{ $sentMark }}))
    - name: resized
      expression: variables.changed.filter(name, oldObject != null && name in ['memory', 'fraction', 'container'])
    - name: sizeAlone
      expression: |-
        ('gpupack.io/memory' in variables.now || 'gpupack.io/fraction' in variables.now) &&
        object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false)) &&
        !{{ include "gpupack.admission.requestsGpu" (list . "object") | indent 8 | trim }}
    - name: zeroedByUs
      expression: |-
        'gpupack.io/gpu-limit' in variables.now &&
        (object.spec.containers + object.spec.?initContainers.orValue([])).exists(c,
          variables.now['gpupack.io/gpu-limit'].startsWith(c.name + '=') &&
          c.?resources.?limits.orValue({}).exists(name, name.contains('/') && c.resources.limits[name] == '0'))
  validations:
    - expression: size(variables.forged) == 0
      reason: Forbidden
      messageExpression: |-
        'only gpupack may write the annotation gpupack.io/' + variables.forged[0] +
        (oldObject == null ? '. Remove it from the manifest' : '. Leave it as it is')
    # An extender that runs under another account can still ask for a retry.
    - expression: |-
        !('retry' in variables.changed) ||
        authorizer.group('').resource('pods').subresource('binding').namespace(request.namespace).check('create').allowed()
      reason: Forbidden
      message: only gpupack may write the annotation gpupack.io/retry
    # A template with only a size, or whose limit we set to zero, gets its GPU from the webhook. Without that its pods
    # would start with none, and a rollout would replace working pods with them. Refused, their controller tries again.
    - expression: |-
        oldObject != null || 'gpupack.io/admitted' in variables.now || 'gpupack.io/ignore' in variables.now ||
        !(variables.sizeAlone || variables.zeroedByUs)
      reason: Forbidden
      message: this pod's template asks for part of a GPU, and gpupack's webhook, which provides that, did not answer
    - expression: size(variables.resized) == 0
      reason: Forbidden
      messageExpression: |-
        'gpupack.io/' + variables.resized[0] + ' is fixed when a pod is created, because GPU memory is booked by it. ' +
        'Change it on the workload, or create the pod again'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpupack-pods
  labels:
    {{- include "gpupack.labels" (list . "webhook") | nindent 4 }}
spec:
  policyName: gpupack-pods
  validationActions: [{{ eq (include "gpupack.settings" . | fromYaml).mode "audit" | ternary "Warn" "Deny" }}]
{{- end }}
