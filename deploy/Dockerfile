# One image for the webhook, the extender and the agent. After `gpupack bundle DIR`:
#   docker build -t REGISTRY/gpupack:VERSION DIR/image
# or in a checkout, with `-f deploy/Dockerfile .`
# It needs glibc, since the NVML library that the container runtime brings in is linked against it.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
COPY . /src
# The constraints give the image the versions that the tests ran with. Only the demo's lab needs py-rattler, which is large.
RUN python -m venv /opt/gpupack \
    && /opt/gpupack/bin/pip install --no-cache-dir --constraint /src/requirements-dev.txt /src \
    && /opt/gpupack/bin/pip uninstall --yes py-rattler pip
# The Kubernetes client is used only for credentials, and nearly all of it is generated classes that it imports on demand.
# Those go, with numpy's tests. The build fails if they have moved, or if anything needs them.
RUN cd /opt/gpupack/lib/python3*/site-packages \
    && for client in kubernetes/client kubernetes/aio/client; do \
        rm -r $client/api $client/models/v*.py $client/models/__pycache__ || exit 1; \
    done \
    && rm -r numpy/tests numpy/*/tests \
    && /opt/gpupack/bin/python /src/deploy/check_image.py

FROM ${BASE}
LABEL org.opencontainers.image.title=gpupack org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /opt/gpupack /opt/gpupack
ENV PATH=/opt/gpupack/bin:$PATH PYTHONUNBUFFERED=1
# Any other UID works too: no file is private, and none is written.
USER 65532:65532
ENTRYPOINT ["gpupack"]
