"""Obtains a remit for a person, and hands one task of it to a sub-agent. It holds no key but its own."""

import os
import subprocess
import sys
from pathlib import Path

import kernos

holder = kernos.Holder.generate()
credential = os.environ.pop("KERNOS_CREDENTIAL")

with kernos.connect(os.environ["KERNOS_URL"], holder=holder, credential=credential) as remote:
    token = remote.obtain("support")

    command = [sys.executable, Path(__file__).with_name("sub_agent.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as agent:
        public_key = agent.stdout.readline().strip()
        bounds = {"order_id": {"one_of": ["123"]}, "amount": {"max": 50}}
        task = holder.delegate(
            token, holder=public_key, ttl="5m", limits=[{"tools": ["orders.refund"], "calls": 2, "args": bounds}]
        )
        print(agent.communicate(task)[0], end="")

    stolen = remote.decide(task, "orders.get", {"order_id": "123"})
    print(f"the sub-agent's token, without its key: {stolen.reason}")
    print(f"refunded in all: {remote.usage(token).amounts['refund']}")
    remote.revoke(task, by=token, reason="the task is done")
