"""The steps of one decision. `Kernel.decide_request` takes them in order."""
