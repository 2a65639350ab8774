name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read

jobs:
  version:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: The tag is the package's version
        run: grep -Fx "__version__ = \"${GITHUB_REF_NAME#v}\"" gpushare/__init__.py

  wheel:
    needs: version
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: pip wheel --no-deps --wheel-dir dist .
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}
          path: dist/*.whl

  publish:
    needs: wheel
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      # A repository variable, such as registry.example.com/team/gpushare.
      IMAGE: ${{ vars.IMAGE_REPOSITORY }}
    steps:
      - uses: actions/checkout@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: azure/setup-helm@v4
      - name: Build and push the image
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          : "${IMAGE:?set the repository variable IMAGE_REPOSITORY}"
          printf %s "$PASSWORD" | docker login "${IMAGE%%/*}" --username "$USERNAME" --password-stdin
          docker buildx build --platform linux/amd64,linux/arm64 --tag "$IMAGE:${GITHUB_REF_NAME#v}" --push .
      - uses: actions/download-artifact@v4
        with: {path: dist, pattern: wheel-*, merge-multiple: true}
      - name: Package the chart, pointing at that image
        run: |
          sed -i "s|^  repository: gpushare$|  repository: $IMAGE|" charts/gpushare/values.yaml
          helm package charts/gpushare --destination dist
      - run: gh release create "$GITHUB_REF_NAME" --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}
