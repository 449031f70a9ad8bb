# On a tag such as v0.2.0: publishes the image and the chart to the repository's package registry, and
# attaches the wheel to a release.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  publish:
    runs-on: ubuntu-latest
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.13"}
      - uses: azure/setup-helm@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - name: Check the tag, and test
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY to the host of a container registry}"
          make lint test
          test "gpupack ${GITHUB_REF_NAME#v}" = "$(.venv/bin/gpupack --version)"
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
          echo "REPOSITORY=$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_ENV"
      - uses: docker/login-action@v3
        with:
          registry: ${{ env.REGISTRY }}
          username: ${{ github.actor }}
          password: ${{ secrets.REGISTRY_TOKEN || github.token }}
      - name: Publish the image
        run: >-
          docker buildx build --platform linux/amd64,linux/arm64 --push
          --file deploy/Dockerfile --tag "$REPOSITORY/gpupack:$VERSION" .
      - name: Publish the chart, with that image as its default
        run: |
          .venv/bin/gpupack bundle "$RUNNER_TEMP/bundle"
          sed -i "s|^  repository: \"\"|  repository: $REPOSITORY/gpupack|" "$RUNNER_TEMP/bundle/chart/values.yaml"
          helm package "$RUNNER_TEMP/bundle/chart" --destination dist
          helm push "dist/gpupack-$VERSION.tgz" "oci://$REPOSITORY/charts"
      - name: Publish the wheel
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          .venv/bin/pip wheel --no-deps --wheel-dir dist .
          gh release create "$GITHUB_REF_NAME" dist/* --notes-file CHANGELOG.md
