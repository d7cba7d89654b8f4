# METADATA
# title: Whether a remit holds now
# description: A remit holds while `nbf <= now < exp`, unless it or an ancestor was revoked.
package kernos.validity

started(_, null) := true

started(now, nbf) if {
	is_number(nbf)
	nbf <= now
}

unexpired(now, exp) if {
	is_number(exp)
	now < exp
}

early_detail(now, nbf) := concat("", ["the remit starts in ", json.marshal(ceil(nbf - now)), " s"]) if is_number(nbf)

expired_detail(now, exp) := concat("", ["the remit expired ", json.marshal(floor(now - exp)), " s ago"]) if {
	is_number(exp)
}

revoked_detail := "the remit, or one that it was derived from, was revoked"

holds(now, claims, revoked) if {
	started(now, object.get(claims, "nbf", null))
	unexpired(now, claims.exp)
	revoked == false
}

# METADATA
# description: The first reason why the remit does not hold. Undefined is no proof that it does; ask `holds`.
refusal(now, claims, revoked) := {"reason": "remit_not_yet_valid", "detail": early_detail(now, claims.nbf)} if {
	not started(now, claims.nbf)
} else := {"reason": "remit_expired", "detail": expired_detail(now, claims.exp)} if {
	not unexpired(now, claims.exp)
} else := {"reason": "remit_revoked", "detail": revoked_detail} if {
	revoked == true
}
