import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2

PROTO = Path(__file__).parents[3] / "proto"


@pytest.mark.parametrize("source", sorted(PROTO.glob("*.proto")), ids=lambda path: path.name)
def test_the_generated_code_is_current(source, tmp_path):
    """Descriptors are compared, not text, which changes with each release of protoc."""
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTO}"]
    subprocess.run([*protoc, f"--descriptor_set_out={tmp_path}/set", source], check=True)
    (fresh,) = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    for message in fresh.message_type:
        for each in (message, *message.nested_type):
            for field in each.field:
                field.ClearField("json_name")
    module = import_module(f"gpushare.agent.wire.{source.stem}_pb2")
    committed = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    assert committed == fresh, "run proto/generate.sh"
