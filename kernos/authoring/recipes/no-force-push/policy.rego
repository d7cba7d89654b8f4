# METADATA
# title: "NAME"
# description: No push rewrites a remote's history. The text is parsed, and a word that it does not fix could be any.
package kernos.policies.NAME

import data.kernos.shell

deny contains {"reason": "force_push", "detail": detail} if {
	some command in input.call.commands
	shell.could_run_subcommand(command, "git", "push")
	forces(command)
	detail := "this could be a force push; if it is none, write its commands out without variables"
}

forces(command) if shell.could_have_flag(command, ["-f", "--force", "--force-with-lease", "--mirror"])

# A refspec such as +main.
forces(command) if shell.could_have_prefix(command, "+")

# The same, as a setting: git -c remote.origin.push=+main push.
forces(command) if shell.could_have_value(command, "-c", "remote.")
