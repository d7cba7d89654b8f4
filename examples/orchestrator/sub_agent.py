"""Makes a key, gets a remit for it, and tries more than that remit allows."""

import os
import sys

import kernos

holder = kernos.Holder.generate()
print(holder.public_key, flush=True)
token = sys.stdin.read()

with kernos.connect(os.environ["KERNOS_URL"]) as remote, kernos.acting(token, holder=holder):

    @remote.tool("orders.refund")
    def refund(order_id: str, amount: float) -> str:
        return "refunded"

    for order_id, amount in [("123", 4000), ("456", 20), ("123", 30), ("123", 15), ("123", 5)]:
        try:
            outcome = refund(order_id, amount)
        except kernos.NotAllowed as refusal:
            outcome = refusal.reason
        print(f"refund {amount} of order {order_id}: {outcome}")
