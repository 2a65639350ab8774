#!/bin/sh
# Regenerates gpushare/agent/wire. The protobuf floor in pyproject.toml must be no lower than the
# version that the generated files name.
set -eu
cd "$(dirname "$0")"
"${PYTHON:-../.venv/bin/python}" -m grpc_tools.protoc -I . \
    --python_out=../gpushare/agent/wire --pyi_out=../gpushare/agent/wire ./*.proto
# protoc writes bare Mappings, which strict mypy refuses.
sed -i '1i # mypy: disable-error-code="type-arg"' ../gpushare/agent/wire/*.pyi
