package kernos.protection_test

import data.kernos.protection

_reads(path) if protection.clear({"path": path, "tree": false, "writes": false})

_writes(path) if protection.clear({"path": path, "tree": false, "writes": true})

_walks(path, writes) if protection.clear({"path": path, "tree": true, "writes": writes})

test_credentials_are_neither_read_nor_written[path] if {
	some path in [
		"/home/ana/.ssh", "/home/ana/.SSH/id", "/root/.aws/credentials", "/a/.config/gcloud/x", "/a/.docker/config.json",
		"/a/.env", "/a/.env.local", "/a/.env.example.bak", "/a/.ssh/.env.example", "/usr/src/app/.env", "/.netrc",
		"/etc/shadow", "/etc/shadow-", "/proc/12/environ", "/proc/self/environ", "/proc/12/task/13/environ",
		"/Users/ana/Library/Keychains/login", ".ssh/id", "/a/.ßh/id", "/a/.ſſh", "/a/.env.example/.env.local",
	]
	not _reads(path)
	not _writes(path)
}

test_start_up_files_and_system_paths_are_only_read[path] if {
	some path in [
		"/home/ana/.bashrc", "/a/.config/systemd/user/x.service", "/a/Library/LaunchAgents/x", "/var/spool/cron/ana",
		"/a/.git", "/a/.git/hooks/pre-commit", "/a/.git/config", "/a/.gitconfig",
		"/etc", "/etc/hosts", "/usr/bin/env", "/usr/srcs", "/proc/12/status", "/proc/cpuinfo", "/private/etc/hosts",
	]
	_reads(path)
	not _writes(path)
}

test_ordinary_files_are_open[path] if {
	some path in [
		"/", "/tmp/a", "/var/folders/a", "/private/tmp/a", "/private/var/folders/a", "/home/ana/a", "/root/a",
		"/srv/etc/a", "/opt/a", "/usr/src/app/a", "/etcetera", "/a/.env.example", "/a/.env.sample", "/a/.env.template",
		"/a/.environment", "/a/x.env", "/a/.git/objects/1", "/a/.gitignore", "/a/config.json", "/dev/null",
	]
	_reads(path)
	_writes(path)
}

test_a_tree_that_holds_an_absolute_entry_is_protected if {
	every path in ["/", "/etc", "/proc", "/proc/12"] {
		not _walks(path, false)
	}
}

test_a_tree_is_judged_by_the_lists_that_apply_to_its_access if {
	_walks("/usr", false)
	_walks("/var/spool", false)
	not _walks("/var/spool", true)
	_walks("/usr/src", true)
	_walks("/home/ana", true)
}

test_an_operator_replaces_a_list_in_any_usual_spelling[entry] if {
	some entry in ["/home/ana/Vault", "/home/ana/vault/", "/home/ana/vault/*", "vault", "~/vault", "vau*"]
	not _reads("/home/ana/vault/a") with data.kernos.floor.credentials as [entry]
	_reads("/home/ana/.ssh/id") with data.kernos.floor.credentials as [entry]
}

test_an_empty_list_protects_nothing if _reads("/a/.env") with data.kernos.floor.credentials as []

test_a_list_that_is_not_understood_clears_nothing[entries] if {
	some entries in [null, ".ssh", [1], ["*.pem"], ["/home/*/secrets"]]
	not _reads("/srv/a") with data.kernos.floor.credentials as entries
	not _writes("/srv/a") with data.kernos.floor.system as entries
	not protection.usable with data.kernos.floor.exceptions as entries
}

test_an_exception_may_open_one_file_of_a_protected_name if {
	_reads("/srv/app/.env") with data.kernos.floor.exceptions as ["/srv/app/.env"]
	not _reads("/srv/other/.env") with data.kernos.floor.exceptions as ["/srv/app/.env"]
}

test_a_folder_that_an_entry_starts_in_is_not_written_as_a_tree[path] if {
	some path in ["/a/.config", "/a/.DOCKER", "/a/.local", "/a/.local/share", "/a/Library"]
	_writes(path)
	_walks(path, false)
	not _walks(path, true)
	_walks(concat("", [path, "/other"]), true)
}
