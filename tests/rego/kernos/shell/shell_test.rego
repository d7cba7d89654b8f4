package kernos.shell_test

import data.kernos.shell

# A word with `$` or `*` is unknown, and splits unless it is in double quotes.
command(text) := {
	"argv": [trim(word, `"`) | some word in words],
	"unknown": [at | some at, word in words; regex.match(`[$*]`, word)],
	"splits": [at | some at, word in words; regex.match(`^[^"]*[$*]`, word)],
} if {
	words := split(text, " ")
}

test_a_program_surely_runs_only_as_it_is_spelt if {
	shell.runs(command("git status"), "git")
	every text in ["./git status", "$GIT status", "echo git"] {
		not shell.runs(command(text), "git")
	}
}

test_a_program_could_run_from_any_folder if {
	every text in ["git", "/usr/bin/GIT", `"$HOME/bin/git"`, "$X"] {
		shell.could_run(command(text), "git")
	}
	every text in ["gitk", "echo git", "git/run", `"$HOME/bin/hg"`] {
		not shell.could_run(command(text), "git")
	}
}

test_a_subcommand_is_found_after_options if {
	every text in ["git push", "git -C . -p push", "git -C -C push", "git-push", `git "$X"`, "git -C $X log", "$X"] {
		shell.could_run_subcommand(command(text), "git", "push")
	}
	every text in ["git", "git log push", "git -C push log", `git -C "$X" log`, `git --no-pager log "$X"`, "hg push"] {
		not shell.could_run_subcommand(command(text), "git", "push")
	}
}

test_any_option_of_another_program_might_take_a_value if {
	shell.could_run_subcommand(command("kubectl -n prod delete pod"), "kubectl", "delete")
	shell.could_run_subcommand(command("cargo +nightly publish"), "cargo", "publish")
	not shell.could_run_subcommand(command("kubectl -n prod get delete"), "kubectl", "delete")
	not shell.could_run_subcommand(command("kubectl --namespace=prod get delete"), "kubectl", "delete")
}

test_a_flag_is_found_in_every_spelling if {
	every text in ["a -f", "a b -rf", "a --for", "a --force=1", `a "$X"`, `a "-r$X"`, "a b$X", "a *", "a -o -- -f", "$X"] {
		shell.could_have_flag(command(text), ["-f", "--force"])
	}
	every text in ["a f", "a -r", "a --file", "a --forced", "a -- -f", `a "b/$X"`, "a b/*", "a -", "a -x=f"] {
		not shell.could_have_flag(command(text), ["-f", "--force"])
	}
}

test_an_unknown_word_keeps_its_start if {
	shell.could_have_argument(command(`a "ma$X"`), "main")
	not shell.could_have_argument(command(`main "feature/$X"`), "main")
	shell.could_have_prefix(command(`a "/e$X"`), "/etc/")
	shell.could_have_prefix(command("a /etc/hosts"), "/etc/")
	not shell.could_have_prefix(command("a /srv/*"), "/etc/")
}

test_the_value_of_an_option_of_git_is_no_flag if {
	not shell.could_have_flag(command(`git -C "$X" push`), ["-f"])
	not shell.could_run_subcommand(command(`git -C "$X" commit -m "$X"`), "git", "push")
	shell.could_have_flag(command("git -C $X push"), ["-f"])
	shell.could_have_flag(command("git commit -c -f"), ["-f"])
}

test_a_value_follows_its_option if {
	every text in ["git -c core.a=b", `git -c "$X"`, "git $X"] {
		shell.could_have_value(command(text), "-c", "core.")
	}
	every text in ["git -c user.a=b", "git -C core.a", `git -C "$X" core.a`] {
		not shell.could_have_value(command(text), "-c", "core.")
	}
}

test_a_helper_takes_a_text_or_a_list if {
	shell.could_have_flag(command("cp -f a b"), "-f")
	shell.runs(command("git status"), ["hg", "git"])
	shell.could_run_subcommand(command("git push"), {"git"}, ["pull", "push"])
	shell.could_have_argument(command("a b"), ["b", "c"])
	shell.could_have_prefix(command("a bc"), ["b", "c"])
	shell.could_have_value(command("a -c de"), ["-b", "-c"], ["d"])
}

test_a_long_option_of_find_is_no_group_of_letters if {
	shell.could_have_flag(command("find . -delete"), "-delete")
	not shell.could_have_flag(command("find . -depth -ls"), "-delete")
}

test_a_redirection_alone_runs_nothing if {
	bare := {"argv": [], "unknown": [], "splits": []}
	not shell.could_run(bare, "git")
	not shell.could_have_flag(bare, ["-f"])
}
