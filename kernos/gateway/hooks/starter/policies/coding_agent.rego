# METADATA
# title: coding-agent
# description: A coding agent works in its repository. Protected paths, the hook's settings among them, are the core's.
package kernos.policies["coding-agent"]

import data.kernos.shell

deny contains {"reason": "write_outside_repository", "detail": detail} if {
	some path in written
	not endswith(path, "/*")
	not below(path, data.workspace.writable)
	not temporary(path)
	detail := concat("", ["the call writes in ", path, ", which is outside the repository"])
}

deny contains {"reason": "delete_outside_repository", "detail": detail} if {
	some path in written
	endswith(path, "/*")
	not below(path, data.workspace.writable)
	not made_by_mktemp(path)
	detail := concat("", ["the call removes ", trim_suffix(path, "*"), " with all it holds, outside the repository"])
}

deny contains {"reason": "delete_repository", "detail": "the call removes the whole repository"} if {
	concat("", [data.workspace.repository, "/*"]) in written
}

deny contains {"reason": "force_push", "detail": "a force push rewrites the remote's history"} if {
	some command in input.call.commands
	forces(fixed_part(command))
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
	some command in input.call.commands
	not 0 in command.splits
	shell.could_run(command, "git")
	some at in command.unknown
	not names_a_branch(command, at)
	forces(command)
}

require_approval contains question("removes_hook", "this removes ignored files, and the hook's settings are one") if {
	some command in input.call.commands
	removes_ignored_files(fixed_part(command))
}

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
	below(path, data.workspace.temporary)
	not below(path, data.workspace.not_temporary)
}

made_by_mktemp(path) if {
	temporary(path)
	some folder in data.workspace.temporary
	startswith(path, concat("", [folder, "/tmp."]))
}

# The command as if each word were just what is written.
fixed_part(command) := object.union(command, {"unknown": [], "splits": []})

following(command, at) := concat(" ", array.slice(command.argv, at + 1, at + 3))

forces(command) if {
	shell.could_run_subcommand(command, "git", "push")
	has_force(command)
}

has_force(command) if shell.could_have_flag(command, ["-f", "--force", "--force-with-lease", "--mirror"])

# A refspec such as +main.
has_force(command) if shell.could_have_prefix(command, "+")

# The same, as a setting: git -c remote.origin.push=+main push.
has_force(command) if shell.could_have_value(command, "-c", "remote.")

names_a_branch(command, at) if {
	some word in array.slice(command.argv, at, at + 1)
	regex.match(`^\$\(git (branch --show-current|rev-parse --abbrev-ref HEAD|symbolic-ref --short HEAD)\)$`, word)
}

removes_ignored_files(command) if {
	shell.could_run_subcommand(command, "git", "clean")
	shell.could_have_flag(command, ["-x", "-X"])
	not shell.could_have_flag(command, ["-n", "--dry-run"])
}

removes_ignored_files(command) if {
	shell.could_run_subcommand(command, "git", "stash")
	shell.could_have_flag(command, ["-a", "--all"])
}
