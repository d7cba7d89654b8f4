# METADATA
# title: Tool patterns
# description: An exact id, `connector.*`, or `*` for every tool. A `*` anywhere else is no wildcard.
package kernos.toolset

# METADATA
# description: One of the patterns names the tool, which may itself be a pattern.
covered(tool, patterns) if {
	tool in patterns
} else if {
	some pattern in patterns
	endswith(pattern, ".*")
	startswith(tool, trim_suffix(pattern, "*"))
} else if {
	"*" in patterns
}
