# METADATA
# title: Shell commands
# description: |
#   Questions about one of `input.call.commands`. A `could_` function holds if any value of the unknown words would
#   make it true, so it suits a rule that forbids. `runs` holds only for what is certain, and suits a list of what is
#   allowed. Each takes one text, or a list of which any will do.
#   Policies call these with values of their own, so Wasm gets them with the guards of a user's rule.
package kernos.shell

# METADATA
# description: The program is surely this one, spelt exactly so.
runs(command, program) if {
	not 0 in command.unknown
	some at, word in command.argv
	at == 0
	word in _each(program)
}

# METADATA
# scope: document
# description: The program could have this name, in any folder and letter case.
could_run(command, _) if 0 in command.splits

could_run(command, programs) if {
	some program in _each(programs)
	lower(program) in _names(command)
}

# METADATA
# scope: document
# description: The program could be this one, and its first word after any options could be the subcommand.
could_run_subcommand(command, _, _) if 0 in command.splits

could_run_subcommand(command, programs, subcommands) if {
	some program in _each(programs)
	some subcommand in _each(subcommands)
	concat("-", [program, subcommand]) in _names(command)
}

could_run_subcommand(command, programs, subcommands) if {
	some program in _each(programs)
	some subcommand in _each(subcommands)
	could_run(command, program)
	first := _first_operand(command, program)
	some at, word in command.argv
	at > 0
	at <= first
	_could_be_subcommand(command, program, at, word, subcommand)
}

# METADATA
# scope: document
# description: |
#   One of these flags could be given. `-f` is also found in `-uf`, and `--force` as `--forc` or `--force=x`.
#   `-rf` asks for both letters, in any order and in any words.
could_have_flag(command, _) if 0 in command.splits

could_have_flag(command, flags) if {
	some flag in _each(flags)
	_could_give(command, flag)
}

could_have_flag(command, flags) if {
	count([name | some name in _names(command); name in _single_dashed]) == 0
	some flag in _each(flags)
	regex.match(`^-[A-Za-z0-9]{2,}$`, flag)
	letters := split(substring(flag, 1, -1), "")
	count([letter | some letter in letters; _could_give(command, concat("", ["-", letter]))]) == count(letters)
}

# METADATA
# scope: document
# description: An argument could be exactly this.
could_have_argument(command, _) if 0 in command.splits

could_have_argument(command, arguments) if {
	some argument in _each(arguments)
	some at, word in command.argv
	_could_be(command, at, word, argument)
	_is_argument(command, at)
}

# METADATA
# scope: document
# description: An argument could start with this.
could_have_prefix(command, _) if 0 in command.splits

could_have_prefix(command, prefixes) if {
	some prefix in _each(prefixes)
	some at, word in command.argv
	_could_start(command, at, word, prefix)
	_is_argument(command, at)
}

# METADATA
# scope: document
# description: The word after this option could start with the prefix, as in `git -c core.pager=x`.
could_have_value(command, _, _) if 0 in command.splits

could_have_value(command, options, prefixes) if {
	some option in _each(options)
	some prefix in _each(prefixes)
	some at, word in command.argv
	at > 1
	_could_start(command, at, word, prefix)
	some before in array.slice(command.argv, at - 1, at)
	_could_be(command, at - 1, before, option)
	_is_argument(command, at - 1)
}

could_have_value(command, _, _) if {
	some at, word in command.argv
	at in command.splits
	_start(command, at, word) == ""
}

_each(given) := [given] if is_string(given)

_each(given) := given if not is_string(given)

# Their long options have one dash, so `-delete` is no group of letters.
_single_dashed := ["clang", "ffmpeg", "find", "gcc", "go", "java", "openssl", "terraform", "tofu"]

_could_give(command, flag) if {
	ends := [at | some at, word in command.argv; word == "--"; not _could_take_dashes(command, at - 1)]
	end := min(array.concat(ends, [count(command.argv)]))
	some at, word in command.argv
	at < end
	_could_be_flag(command, at, word, flag)
	_is_argument(command, at)
}

# After an option that takes a value, `--` is that value and ends nothing.
_could_take_dashes(command, at) if {
	_could_be_option(command, at)
	not _is_switch(command, at)
}

_is_switch(command, at) if {
	not at in command.unknown
	regex.match(`^(-[^-tS]+|--force|--recursive|--verbose)$`, concat("", array.slice(command.argv, at, at + 1)))
	some name in _names(command)
	name in ["chgrp", "chmod", "chown", "cp", "ln", "mv", "rm", "rmdir"]
}

_names(command) := [lower(name) |
	some word in array.slice(command.argv, 0, 1)
	some name in array.slice(array.reverse(split(word, "/")), 0, 1)
]

# What an unknown word surely starts with. After a variable that splits, the next word can be anything.
_start(command, at, word) := "" if {
	_splits_anywhere(command, at, word)
} else := substring(word, 0, min(array.concat(cuts, [count(word)]))) if {
	cuts := [cut | some mark in ["$", "`", "*", "?", "[", "{", "~", "<", ">", "("]; cut := indexof(word, mark); cut >= 0]
}

_could_be(_, _, word, wanted) if word == wanted

_could_be(command, at, word, wanted) if {
	at in command.unknown
	startswith(wanted, _start(command, at, word))
	not _home_rules_out(command, at, word, wanted)
}

# `~` gives an absolute path. A call that could change that has `$HOME` listed in its place.
_home_rules_out(command, at, word, wanted) if {
	regex.match(`^~(/|$)`, word)
	regex.match(`^[^/~]`, wanted)
	not _splits_anywhere(command, at, word)
}

_splits_anywhere(command, at, word) if {
	at in command.splits
	replace(replace(word, "$", ""), "`", "") != word
}

_could_start(_, _, word, prefix) if startswith(word, prefix)

_could_start(command, at, word, prefix) if _could_be(command, at, word, prefix)

_could_be_option(command, at) if {
	at > 0
	some word in array.slice(command.argv, at, at + 1)
	_could_start(command, at, word, "-")
}

_could_be_flag(command, at, word, flag) if _could_be(command, at, word, flag)

_could_be_flag(command, at, word, flag) if {
	regex.match(`^-[^-]$`, flag)
	regex.match(`^-[^-]`, word)
	_could_hold(command, at, word, substring(flag, 1, 1))
}

_could_be_flag(_, _, word, flag) if {
	regex.match(`^--[^=]`, word)
	some name in array.slice(split(word, "="), 0, 1)
	startswith(flag, name)
}

_could_hold(command, at, _, _) if at in command.unknown

_could_hold(_, _, word, letter) if {
	some letters in array.slice(split(replace(word, "=", " "), " "), 0, 1)
	contains(letters, letter)
}

# The options that take the next word, of the programs for which all are known. Any option of another program might.
_valued := {"git": [
	"-C", "-c", "--git-dir", "--work-tree", "--namespace",
	"--config-env", "--attr-source", "--super-prefix", "--shallow-file",
]}

_could_be_valued(command, program, at) if {
	not program in object.keys(_valued)
	_could_be_option(command, at)
	not regex.match(`^--[\w-]+=`, concat("", array.slice(command.argv, at, at + 1)))
}

_could_be_valued(command, program, at) if {
	at > 0
	some word in array.slice(command.argv, at, at + 1)
	some option in object.get(_valued, program, [])
	_could_be(command, at, word, option)
}

_could_take_value(command, program, at) if {
	_could_be_valued(command, program, at)
	not _is_value(command, program, at)
}

_is_argument(command, at) if {
	at > 0
	not _is_setting(command, at)
}

# The value of an option in front of the subcommand, such as the folder in `git -C "$DIR" push`.
_is_setting(command, at) if {
	at < 32
	some program in _names(command)
	_is_value(command, program, at)
	at < _first_operand(command, program)
}

# Only the first words are searched, which keeps a long list cheap and can only widen what could be.
_first_operand(command, program) := min(array.concat(operands, [count(command.argv)])) if {
	operands := [at | some at, _ in array.slice(command.argv, 0, 32); _is_operand(command, program, at)]
}

_is_operand(command, program, at) if {
	at > 0
	not at in command.unknown
	not _could_be_option(command, at)
	not _could_take_value(command, program, at - 1)
	not regex.match(`^\+`, concat("", array.slice(command.argv, at, at + 1)))
}

_is_value(command, program, at) if {
	concat("", array.slice(command.argv, at - 1, at)) in object.get(_valued, program, [])
	not _could_be_valued(command, program, at - 2)
	not at in command.splits
}

_could_be_subcommand(command, program, at, word, subcommand) if {
	not _is_value(command, program, at)
	_could_be(command, at, word, subcommand)
}
