# What numerals.py puts round the builtins that get numbers wrong. Each is right on any OPA, faulty or not.
# A builtin that can fail on a call's values stays in the author's file, so that its error names the author's line.
package kernos.numerals

# A number's text in a spelling that compares rightly: `100.0` and `1e2` as `100`, and `1.5e30` as `15e29`.
numeral(text) := _spelt(sign, whole, trim_right(fraction, "0"), exponent) if {
	is_string(text)
	[[_, sign, whole, fraction, exponent]] := regex.find_all_string_submatch_n(_decimal, text, 1)
	[whole, fraction] != ["", ""]
} else := text

_decimal := `^(?:\+|(-))?(\d*)(?:\.(\d*))?(?:[eE]([-+]?\d{1,18}))?$`

_spelt(sign, whole, fraction, exponent) := "0" if {
	_unpadded(whole, fraction) == "0"
} else := concat("", [sign, significant, _scale(power)]) if {
	exponent != ""
	figures := _unpadded(whole, fraction)
	significant := trim_right(figures, "0")
	power := (to_number(exponent) + count(figures)) - (count(significant) + count(fraction))
} else := trim_suffix(concat("", [sign, _unpadded(whole, ""), ".", fraction]), ".")

_scale(power) := substring("000000000000000000", 0, power) if {
	power >= 0
	power <= 18
} else := sprintf("e%d", [power])

_unpadded(first, rest) := regex.replace(concat("", ["0", first, rest]), `^0+\B`, "")

# The value, with each number in it spelt that way.
exact(value) := _patched(value, [[path, json.unmarshal(numeral(text))] |
	walk([value], [path, number])
	is_number(number)
	text := json.marshal(number)
	regex.match(_suspect, text)
]) if {
	regex.match(_suspect, json.marshal(value))
} else := value

_suspect := `\.0+\b|\d[eE]|-0\b`

_patched(value, changes) := json.patch([value], [{"op": "replace", "path": path, "value": new} |
	some [path, new] in changes
])[0]

# `sum` wraps round at 64 bits, unless one of its numbers is not written as an integer.
addends(numbers) := array.concat([number | some number in numbers], [0e0]) if {
	type_name(numbers) in {"array", "set"}
} else := numbers

# `format_int`, which keeps 64 bits, where `sprintf` keeps all.
digits(number, base) := sprintf({2: "%b", 8: "%o", 10: "%d", 16: "%x"}[base], [number]) if {
	regex.match(`^-?\d{19,}$`, json.marshal(number))
} else := format_int(number, base)

# `yaml.unmarshal` rounds an integer of over 64 bits. So it is given the document as one string, which `unpacked` reads.
packed(text) := json.marshal(hex.encode(json.marshal(_from_yaml(text)))) if {
	yaml.is_valid(text)
} else := text

unpacked(text) := exact(json.unmarshal(hex.decode(text)))

# With a letter after it, a long integer comes through as text. Only what is a number without the letter is replaced.
_from_yaml(text) := value if {
	lettered := regex.replace(text, `\d{19,}`, "${0}n")
	lettered != text
	yaml.is_valid(lettered)
	rounded := yaml.unmarshal(text)
	value := _patched(rounded, [[path, json.unmarshal(numeral(trim_suffix(long, "n")))] |
		walk([yaml.unmarshal(lettered)], [path, long])
		is_string(long)
		regex.match(`^[-+]?[1-9]\d{18,}n$`, long)
		is_number(object.get({0: rounded}, path, null))
	])
} else := yaml.unmarshal(text)
