"""The kubelet may wait weeks for an agent to stop, so one that hangs must end itself."""

import signal
import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, os, signal, sys, time
from gpushare.agent import heartbeat, main
from gpushare.agent.settings import AgentSettings

async def connect():
    {hang}
    os._exit(0)

heartbeat._BEAT_SECONDS, heartbeat._FATAL_SECONDS = 0.02, 0.5
main.Client.connect = connect
asyncio.run(main.serve("node", AgentSettings(mounts={{"kubelet": sys.argv[1]}})))
"""


@pytest.mark.parametrize(
    "hang",
    ["await asyncio.sleep(0); time.sleep(20)", "signal.raise_signal(15); await asyncio.sleep(20)"],
    ids=["its loop is blocked", "it is stopped while its start hangs"],
)
def test_a_hung_agent_ends_itself(tmp_path, hang):
    (tmp_path / "device-plugins").mkdir()
    ran = subprocess.run([sys.executable, "-c", PROGRAM.format(hang=hang), tmp_path], check=False)
    assert ran.returncode == -signal.SIGALRM
