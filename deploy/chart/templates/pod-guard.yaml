{{- /* The API server evaluates these itself, so they hold while the webhook is down. */}}
{{- $settings := include "gpupack.settings" . | fromYaml }}
{{- $guarded := "['admitted', 'cards', 'placement', 'retry', 'kept-room', 'raised-size', 'container-limit', 'requested-resource', 'memory', 'fraction', 'container', 'borrow']" }}
{{- $controlled := "object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))" }}
{{- $orTranslated := include "gpupack.admission.orTranslated" (list . "object") }}
{{- /*
On create, gpupack.io/admitted is either the webhook's or the client's. What the client sent is listed in managedFields,
and the webhook takes the mark off that list when it has seen the pod.
*/}}
{{- $sentMark := "object.metadata.?managedFields.orValue([]).exists(entry, entry.?fieldsV1[?'f:metadata'][?'f:annotations'][?'f:gpupack.io/admitted'].hasValue())" }}
{{- if .Values.webhook.enabled }}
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
              ['gpupack.io/cards', 'gpupack.io/placement', 'gpupack.io/retry', 'gpupack.io/kept-room'].exists(key,
                key in object.metadata.annotations) ||
              ('gpupack.io/admitted' in object.metadata.annotations
                ? {{ $sentMark }}
                : ['gpupack.io/gpu-limit', 'gpupack.io/memory', 'gpupack.io/fraction'].exists(key, key in object.metadata.annotations)))
            {{- if $orTranslated }} ||
            !object.metadata.?annotations[?'gpupack.io/admitted'].hasValue() && ({{ indent 14 $orTranslated }}
              false)
            {{- end }}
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
        variables.changed.filter(name, name in ['cards', 'placement', 'container-limit'] ||
          name == 'requested-resource' && oldObject != null ||
          name == 'admitted' && (oldObject != null || {{ $sentMark }}))
    - name: resized
      expression: variables.changed.filter(name, oldObject != null && name in ['memory', 'fraction', 'container', 'borrow'])
    - name: sizeAlone
      expression: |-
        ('gpupack.io/memory' in variables.now || 'gpupack.io/fraction' in variables.now) &&
        {{ $controlled }} &&
        !{{ include "gpupack.admission.requestsGpu" (list . "object") | indent 8 | trim }}
    - name: untranslated
      expression: |-
        {{ $controlled }} && ({{ indent 10 $orTranslated }}
          false)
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
    # An extender that runs under another account can still ask for a retry, and keep room.
    - expression: |-
        !variables.changed.exists(name, name in ['retry', 'kept-room', 'raised-size']) ||
        authorizer.group('').resource('pods').subresource('binding').namespace(request.namespace).check('create').allowed()
      reason: Forbidden
      messageExpression: |-
        'only gpupack may write the annotation gpupack.io/' + variables.changed.filter(name, name in ['retry', 'kept-room', 'raised-size'])[0]
    # A template with only a size, or whose limit we set to zero, gets its GPU from the webhook. Without that its pods
    # would start with none, and a rollout would replace working pods with them. Refused, their controller tries again.
    - expression: |-
        oldObject != null || 'gpupack.io/admitted' in variables.now ||
        variables.now[?'gpupack.io/ignore'].orValue('').trim().lowerAscii() == 'true' ||
        !(variables.sizeAlone || variables.zeroedByUs || variables.untranslated)
      reason: Forbidden
      message: this pod's template asks for part of a GPU, and gpupack's webhook, which provides that, did not answer
    - expression: size(variables.resized) == 0
      reason: Forbidden
      messageExpression: |-
        'gpupack.io/' + variables.resized[0] + ' is fixed when a pod is created, because GPU memory is reserved by it. ' +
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
  validationActions: [{{ eq $settings.mode "audit" | ternary "Warn" "Deny" }}]
{{- end }}
{{- $containers := "object.spec.containers + object.spec.?initContainers.orValue([])" }}
---
# The agent gives a pod that requests gpupack.io/gpu the cards in its annotation. So this covers every namespace, and holds
# in audit mode and with the webhook or pinning turned off. It refuses no pod that could run without gpupack.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpupack-cards
  labels:
    {{- include "gpupack.labels" (list . "cards") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE], scope: Namespaced}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE], scope: Namespaced}
  matchConditions:
    - name: creates-or-rebooks-a-pinned-pod
      expression: |-
        (oldObject == null || ['cards', 'requested-resource', 'memory', 'fraction', 'container-limit'].exists(name,
          object.metadata.?annotations[?('gpupack.io/' + name)] != oldObject.metadata.?annotations[?('gpupack.io/' + name)])) &&
        request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:gpupack-scheduler' &&
        ({{ $containers }}).exists(c, c.?resources.?limits[?'gpupack.io/gpu'].orValue('0') != '0')
  validations:
    - expression: oldObject == null
      reason: Forbidden
      message: a pinned pod's gpupack.io/cards, gpupack.io/requested-resource and size can't be changed. Create the pod again
    - expression: "!object.metadata.?annotations[?'gpupack.io/cards'].hasValue()"
      reason: Forbidden
      message: only gpupack may write the annotation gpupack.io/cards. Remove it from the manifest
    - expression: object.spec.?nodeName.orValue('') == '' && object.spec.schedulerName == '{{ $settings.schedulerName }}'
      reason: Forbidden
      message: gpupack.io/gpu is only for pods that {{ $settings.schedulerName }} places. Ask for nvidia.com/gpu
    {{- if .Values.webhook.enabled }}
    - expression: |-
        object.metadata.?annotations[?'gpupack.io/admitted'].hasValue() && !{{ $sentMark }}
      reason: Forbidden
      message: gpupack.io/gpu is written by gpupack's webhook, which did not see this pod. Ask for nvidia.com/gpu
    {{- end }}
    {{- if eq ($settings.memoryLimit | default "") "auto" }}
    - expression: |-
        !({{ $containers }}).exists(c, c.?env.orValue([]).exists(variable,
          variable.name in ['NVIDIA_GPU_MEMORY_LIMIT', 'NVIDIA_GPU_MEMORY_REQUEST'] &&
          variable.?valueFrom.?fieldRef.?fieldPath.orValue('') != "metadata.annotations['gpupack.io/container-limit']"))
      reason: Forbidden
      message: gpupack sets NVIDIA_GPU_MEMORY_LIMIT and NVIDIA_GPU_MEMORY_REQUEST from the pod's size. Remove them
    {{- end }}
---
{{ include "gpupack.enforce" (list . "cards") }}
