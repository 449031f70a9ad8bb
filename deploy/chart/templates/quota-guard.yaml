{{- /*
A budget of GPU memory holds at our scheduler's bind. These refuse the ways round that, also while the webhook is down.
The API server evaluates them once for each ResourceQuota of the namespace, and so never in a namespace that has none.
*/}}
{{- if .Values.webhook.enabled }}
{{- $settings := include "gpupack.settings" . | fromYaml }}
{{- $scheduler := $settings.schedulerName }}
{{- range $name := list "quota" "quota-claims" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpupack-{{ $name }}
  labels:
    {{- include "gpupack.labels" (list $ "webhook") | nindent 4 }}
spec:
  # If the quotas can't be read, Fail would refuse CPU pods too.
  failurePolicy: Ignore
  paramKind: {apiVersion: v1, kind: ResourceQuota}
  matchConstraints:
    resourceRules:
      {{- if eq $name "quota" }}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
      {{- else }}
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        resources: [resourceclaims, resourceclaimtemplates]
        operations: [CREATE]
        scope: Namespaced
      {{- end }}
    namespaceSelector:
      {{- include "gpupack.admission.namespaceSelector" $ | nindent 6 }}
  matchConditions:
    - {{ include "gpupack.admission.notOpenShift" $ | indent 6 | trim }}
    - name: has-a-budget
      expression: |-
        params.?spec.?hard.orValue({}).exists(key,
          key.startsWith('limits.gpupack.io/memory') || key.startsWith('requests.gpupack.io/memory'))
  validations:
    {{- if eq $name "quota" }}
    - expression: |-
        object.spec.?nodeName.orValue('') == '' && object.spec.schedulerName == '{{ $scheduler }}' ||
        !{{ include "gpupack.admission.requestsGpu" (list $ "object") | indent 8 | trim }}
      reason: Forbidden
      messageExpression: |-
        'ResourceQuota ' + params.metadata.name + " limits this namespace's GPU memory, so a GPU pod must have " +
        "spec.schedulerName: {{ $scheduler }} and no spec.nodeName. gpupack's webhook, which sets that, did not answer"
    # The search above passes over a huge list of resources, and is abandoned if many long ones cost too much.
    - expression: |-
        object.spec.?nodeName.orValue('') == '' && object.spec.schedulerName == '{{ $scheduler }}' ||
        [object.spec.containers, object.spec.?initContainers.orValue([])].all(containers,
          [containers.map(c, size(c.resources.?requests.orValue({})))].all(counts,
            counts.all(count, count <= {{ include "gpupack.admission.mostKeys" $ }}) && size(counts.filter(count, count > 8)) <= 32))
      reason: Forbidden
      messageExpression: |-
        'ResourceQuota ' + params.metadata.name + " limits this namespace's GPU memory, and the pod lists too many " +
        'resources to be searched for a GPU. Set spec.schedulerName: {{ $scheduler }} and no spec.nodeName'
    {{- else }}
    # The class is in `exactly` from v1beta2 on, and in the request itself before.
    - expression: |-
        !dyn(object.spec).?spec.orValue(dyn(object.spec)).?devices.?requests.orValue([]).exists(each,
          ([each.?exactly.orValue(each)] + each.?firstAvailable.orValue([])).exists(choice,
            choice.?deviceClassName.orValue('').matches('(^|[.])(gpu|mig)[.]nvidia[.]com$')))
      reason: Forbidden
      messageExpression: |-
        'ResourceQuota ' + params.metadata.name + " limits this namespace's GPU memory, and gpupack can't count " +
        'the memory of a DRA claim. Ask for nvidia.com/gpu in the pod'
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpupack-{{ $name }}
  labels:
    {{- include "gpupack.labels" (list $ "webhook") | nindent 4 }}
spec:
  policyName: gpupack-{{ $name }}
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [{{ eq $settings.mode "audit" | ternary "Warn" "Deny" }}]
{{- end }}
{{- end }}
