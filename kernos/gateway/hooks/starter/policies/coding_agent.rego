# METADATA
# title: coding-agent
# description: A coding agent works in its repository. Protected paths, the hook's settings among them, are the core's.
package kernos.policies["coding-agent"]

import data.kernos.shell

deny contains {"reason": "write_outside_repository", "detail": detail} if {
	some path in written
	not endswith(path, "/*")
	not below(path, workspace.writable)
	not temporary(path)
	detail := concat("", ["the call writes in ", path, ", which is outside the repository"])
}

deny contains {"reason": "delete_outside_repository", "detail": detail} if {
	some path in written
	endswith(path, "/*")
	not below(path, workspace.writable)
	not made_by_mktemp(path)
	detail := concat("", ["the call removes ", trim_suffix(path, "*"), " with all it holds, outside the repository"])
}

deny contains {"reason": "delete_repository", "detail": "the call removes the whole repository"} if {
	concat("", [workspace.repository, "/*"]) in written
}

deny contains {"reason": "force_push", "detail": "a force push rewrites the remote's history"} if {
	some command in pushes
	some word in command.argv

	# A flag, which git lets one cut short; a refspec such as +main; or either as a setting.
	regex.match(`^(-[a-z46]*f[a-z46]*$|--force($|-w)|--m[a-z]*$|\+|(?i:remote\..*\.(push=\+|mirror)))`, word)
}

deny contains {"reason": "force_push", "detail": "deleting the remote's main branch loses its history"} if {
	some command in pushes
	some word in command.argv
	regex.match(`^:?((refs/)?heads/)?(main|master|trunk)$`, word)
	some deleting in ({word} | {flag | some flag in command.argv; startswith(flag, "-")})
	regex.match(`^(:|-[a-z46]*d[a-z46]*$|--de)`, deleting)
}

deny contains {"reason": "own_hook", "detail": "only the user may change the hook or answer its questions"} if {
	some command in input.call.commands
	some at, word in command.argv
	regex.match(`(^|/)kernos$`, word)
	regex.match(`^(hook (install|uninstall|approve)|approvals approve)$`, following(command, at))
	not shell.runs(command, ["echo", "grep", "rg"])
}

require_approval contains question("unknown_command", "the text does not show which command would run") if {
	some command in input.call.commands
	0 in command.splits
}

require_approval contains question("unknown_target", "the text does not show which files would change") if {
	"fs:path:*" in input.write_scopes
}

require_approval contains question("possible_force_push", "a variable could make this a force push") if {
	some command in pushes
	some at, word in command.argv
	at in command.unknown
	"push" in array.slice(command.argv, 0, at)
	could_be_any_word(command, at, word)
	not regex.match(`^\$\(git (branch --show-current|rev-parse --abbrev-ref HEAD|symbolic-ref --short HEAD)\)$`, word)
}

require_approval contains question("removes_hook", "this removes ignored files, and the hook's settings are one") if {
	some command in input.call.commands
	text := concat(" ", command.argv)
	regex.match(`^\S*git (-\S+ (\S+ )?)*(clean( \S+)* -[a-z]*[xX]|stash( \S+)* (-[a-z]*a[a-z]*|--all)( |$))`, text)
	not regex.match(` (-[dfxX]*n[dfxX]*|--dry-run)( |$)`, text)
}

# regal ignore:unresolved-reference
workspace := data.workspace

question(reason, detail) := {"reason": reason, "detail": detail, "approver": {"requester": true}, "sla": "1h"}

# Each folder that is written in. One that ends in /* is removed or replaced as a whole.
written contains trim_prefix(scope, "fs:path:") if {
	some scope in input.write_scopes
	startswith(scope, "fs:path:/")
}

below(path, folders) if {
	some folder in folders
	startswith(concat("", [path, "/"]), concat("", [folder, "/"]))
}

temporary(path) if {
	some folder in workspace.temporary
	below(path, [folder])

	# TMPDIR may itself be in a folder that is not temporary.
	not below(path, [kept | some kept in workspace.not_temporary; below(kept, [folder])])
}

made_by_mktemp(path) if {
	temporary(path)
	some folder in workspace.temporary
	startswith(path, concat("", [folder, "/tmp."]))
}

pushes contains command if {
	input.call.tool in {"shell.run", "shell.online"}
	some command in input.call.commands
	not 0 in command.splits
	shell.could_run_subcommand(command, "git", "push")
}

could_be_any_word(_, _, word) if regex.match(`^[-$\x60{*?]`, word)

could_be_any_word(command, at, word) if {
	at in command.splits
	contains(word, "$")
}

following(command, at) := concat(" ", array.slice(command.argv, at + 1, at + 3))
