apiVersion: v2
name: gpupack
description: Places pods on shared NVIDIA GPUs by what they asked for and what the cards really hold.
type: application
# The one place for the version of the chart, the image and the Python package.
version: &version 0.2.0
appVersion: *version
# matchConditions, ValidatingAdmissionPolicy and the node's name in a token all need 1.30.
# "-0" admits vendors' versions, such as v1.33.4-gke.1036000.
kubeVersion: ">=1.30.0-0"
keywords: [gpu, nvidia, scheduler, time-slicing, mps, mig]
