# What guards.py builds on. This is compiled to Wasm only, where `trace` makes the whole decision a policy_error.
package kernos.guards

# Short enough for the interpreter's 64 bits to hold, and spelt as Wasm can hash it.
plain(number) if {
	is_number(number)
	text := json.marshal(number)
	count(text) <= 18
	not contains(text, "E")
	not contains(text, ".000000")
}

integer(number) if {
	plain(number)
	not contains(json.marshal(number), ".")
}

small(number) if {
	integer(number)
	abs(number) < 2147483648
}

# The interpreter counts in binary and Wasm in decimal. Neither rounds these.
exact(number) if {
	integer(number)
} else if {
	plain(number)
	floor(number * 256) == number * 256
}

numeral(value) if {
	type_name(value) in {"null", "boolean"}
} else if {
	plain(value)
} else if {
	count(value) <= 18
	parts := split(trim_prefix(value, "-"), ".")
	count(parts) <= 2
	not "" in parts
	trim_left(concat("", parts), "0123456789") == ""
}

# The first branch spares short, everyday text the compiling of a pattern.
without(new_letters, text) if {
	count(text) <= 256
	max(split(text, "")) < "\u2c00"
} else if {
	regex.match(new_letters, text) == false
}

path(key) if {
	not is_array(key)
} else if {
	key != []
	every step in key {
		is_string(step)
	}
}

# Wasm walks sets and objects by hash, and the interpreter in order.
ordered(members) := sort(members) if is_set(members)

ordered(members) := members if is_array(members)

pairs(collection) := [[key, value] | some key, value in collection] if is_array(collection)

pairs(collection) := [[member, member] | some member in sort(collection)] if is_set(collection)

pairs(collection) := [[key, collection[key]] | some key in sort(object.keys(collection))] if is_object(collection)

check_order(site, collection) if {
	type_name(collection) in {"set", "object"}
	count(collection) > 1
	trace(site)
}

# Under `data`, the interpreter takes 17 for the key "17", and "0" for the position 0.
check_key(site, collection, key) if {
	mistakable(collection, key)
	trace(site)
}

mistakable(collection, key) if {
	is_object(collection)
	is_number(key)
	not absent(collection, key)
}

mistakable(collection, key) if {
	is_array(collection)
	trim_left(key, "+-0123456789") == ""
}

absent(collection, key) if {
	integer(key)
	object.get(collection, json.marshal(key), set()) == set()
}

# Each side is a value and a bound on the interpreter's rounding of it. Gives two values that compare as the sides do.
sides(site, [left, left_error], [right, right_error]) := [left, right] if {
	left_error + right_error == 0
} else := [left, right] if {
	abs(left - right) > left_error + right_error
} else := [left, right] if {
	trace(site)
}

rounding(left, right, result) := 0 if {
	exact(left)
	exact(right)
	exact(result)
} else := ((abs(left) + abs(right)) + abs(result)) * 0.000000000000001
