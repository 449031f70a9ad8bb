{{- /* What can't work is refused here, before anything is rolled out. */}}
{{- $settings := include "gpupack.settings" . | fromYaml }}
{{- if eq .Release.Namespace "default" }}
  {{- fail "gpupack leaves the pods of its own namespace alone, so it can't be in \"default\". Add --namespace gpupack-system --create-namespace" }}
{{- end }}
{{- if not .Values.image.repository }}
  {{- fail "image.repository is required, as no image is published. Build one from `gpupack bundle DIR`, push it, and add --set image.repository=REGISTRY/gpupack" }}
{{- end }}
{{- if has $settings.pinning (list "env" "cdi") }}
  {{- fail (printf "settings.pinning: %s was removed in 0.2.0. Use plugin: pods that are running keep their cards, and waiting ones must be created again" $settings.pinning) }}
{{- end }}
{{- if and (eq $settings.pinning "none") (or (eq ($settings.memoryLimit | default "") "auto") $settings.limiterLibrary) }}
  {{- fail "settings.memoryLimit and settings.limiterLibrary limit only pinned pods. Remove them, or set settings.pinning=plugin" }}
{{- end }}
{{- if and .Values.agent.draNodeSelector .Values.agent.affinity }}
  {{- fail "agent.draNodeSelector sets the agent's affinity. Use agent.nodeSelector in place of agent.affinity" }}
{{- end }}
