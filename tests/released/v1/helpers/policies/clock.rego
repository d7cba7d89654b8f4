package kernos.policies.clock

warn if input.call.tool == "clock.now"

deny contains {"reason": "no_clock"} if warn
