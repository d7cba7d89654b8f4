# The builtins that run in Wasm, each on the operands for which Wasm and the interpreter agree. In Wasm a builtin that
# fails is merely undefined, which would drop a `deny`. So printing.py calls `guarded_<builtin>` in its place.
# This is compiled to Wasm only, where `trace` hands the whole decision to the sidecar.
package kernos.guards

# To read it is to hand over. It has no value, and `input` gives it a type that opa accepts anywhere.
unknown := input.unknown if trace("")

guarded_count(a) := count(a) if true else := unknown
guarded_sort(a) := sort(a) if true else := unknown
guarded_and(a, b) := and(a, b) if true else := unknown
guarded_or(a, b) := or(a, b) if true else := unknown
guarded_array_concat(a, b) := array.concat(a, b) if true else := unknown
guarded_array_reverse(a) := array.reverse(a) if true else := unknown
guarded_array_slice(a, b, c) := array.slice(a, b, c) if { small(b); small(c) } else := unknown
guarded_object_keys(a) := object.keys(a) if true else := unknown
guarded_object_get(a, b, c) := object.get(a, b, c) if { is_object(a); path(b) } else := unknown
guarded_object_union(a, b) := object.union(a, b) if { is_object(a); is_object(b) } else := unknown
guarded_max(a) := max(a) if not null in a else := unknown if not a in [[], set()]
guarded_min(a) := min(a) if not null in a else := unknown if not a in [[], set()]

guarded_contains(a, b) := contains(a, b) if true else := unknown
guarded_startswith(a, b) := startswith(a, b) if true else := unknown
guarded_endswith(a, b) := endswith(a, b) if true else := unknown
guarded_split(a, b) := split(a, b) if true else := unknown
guarded_trim(a, b) := trim(a, b) if true else := unknown
guarded_trim_left(a, b) := trim_left(a, b) if true else := unknown
guarded_trim_right(a, b) := trim_right(a, b) if true else := unknown
guarded_trim_prefix(a, b) := trim_prefix(a, b) if true else := unknown
guarded_trim_suffix(a, b) := trim_suffix(a, b) if true else := unknown
guarded_regex_match(a, b) := regex.match(a, b) if true else := unknown
guarded_trim_space(a) := trim_space(a) if true else := unknown
guarded_lower(a) := lower(a) if cased_alike(a) else := unknown
guarded_upper(a) := upper(a) if cased_alike(a) else := unknown
guarded_substring(a, b, c) := substring(a, b, c) if { small(b); small(c) } else := unknown
guarded_indexof(a, b) := indexof(a, b) if b != "" else := unknown
guarded_replace(a, b, c) := replace(a, b, c) if b != "" else := unknown
guarded_concat(a, b) := concat(a, ordered(b)) if true else := unknown

guarded_plus(a, b) := exactly(exactly(a) + exactly(b)) if true else := unknown
guarded_mul(a, b) := exactly(exactly(a) * exactly(b)) if true else := unknown
guarded_div(a, b) := exactly(exactly(a) / exactly(b)) if true else := unknown
guarded_minus(a, b) := exactly(exactly(a) - exactly(b)) if true else := a - b if is_set(a) else := unknown
guarded_rem(a, b) := rem(a, b) if { integer(a); integer(b) } else := unknown
guarded_abs(a) := abs(a) if plain(a) else := unknown
guarded_floor(a) := floor(a) if { plain(a); a >= 0 } else := unknown
guarded_ceil(a) := ceil(a) if { plain(a); a >= 0 } else := unknown
guarded_round(a) := round(a) if { plain(a); a >= 0 } else := unknown
guarded_sum(a) := sum(a) if { every n in a { exact(n) }; exact(sum([abs(n) | some n in a])) } else := unknown
guarded_numbers_range(a, b) := numbers.range(a, b) if { small(a); small(b) } else := unknown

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

exactly(number) := number if exact(number)

# The sum is spelt afresh, as `kernos.policy.numerals` has the interpreter spell it.
guarded_to_number(value) := number if {
	numeral(value)
	number := to_number(value) + 0
	plain(number)
} else := unknown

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
cased_alike(text) if {
	count(text) <= 256
	max(split(text, "")) < "\u2c00"
} else if {
	regex.match(`NEW_LETTERS`, text) == false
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

# Under `data`, the interpreter takes 17 for the key "17", and "0" for the position 0.
check_key(collection, key) if {
	mistakable(collection, key)
	unknown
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
