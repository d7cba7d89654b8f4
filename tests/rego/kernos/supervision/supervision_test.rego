package kernos.supervision_test

import data.kernos.supervision

test_the_requesters_manager_supervises if {
	every requester in [{"id": "u-ana", "manager": "u-tom"}, {"manager": "u-tom"}] {
		supervision.manager == {"user": "u-tom"} with input.remit.requested_by as requester
	}
}

test_an_admin_supervises_where_no_other_person_does if {
	every requester in [null, {"id": "u-ana"}, {"manager": null}, {"manager": ""}, {"id": "u-ana", "manager": "u-ana"}] {
		supervision.manager == {"role": "admin"} with input.remit.requested_by as requester
	}
}
