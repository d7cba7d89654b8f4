package kernos.policies.pay

import data.kernos.policies.pay.checks
import data.kernos.policies.pay.helpers

deny contains {"reason": "too_large"} if helpers.deny

deny contains result if some result in checks.deny

require_approval contains {"reason": "second_look", "approver": {"role": "auditor"}} if {
	some account in helpers.require_approval
	helpers.warn(account)
}
