# mcp-server-git. `takes` lists the arguments that an entry was written for.
server: mcp-git
connector: git
notes:
  - Changing a repository needs the scope git:repo:<its path> beside its folder.
  - >-
    Not enforced: what the history holds, which files a checkout writes, a .git that points elsewhere, and what the
    repository's own hooks and filters run.
tools:
  git_status:
    takes: [repo_path]
    writes: false
    scopes: &names [&folder {from: path, arg: repo_path, as: directory}]
    args: &plain
      properties:
        # The server expands variables in the path, and takes a .git folder to stand for the tree around it.
        repo_path: &repo {not: {pattern: '(?i)[$%]|/\.git(/|$)'}}
  git_log:
    takes: [repo_path, max_count, start_timestamp, end_timestamp]
    writes: false
    scopes: *names
    args:
      properties:
        repo_path: *repo
        # Neither an option nor a way out of the repository.
        start_timestamp: &word {not: {type: string, pattern: '^[-/]|\.\.'}}
        end_timestamp: *word
  git_branch:
    takes: [repo_path, branch_type, contains, not_contains]
    writes: false
    scopes: *names
    args: {properties: {repo_path: *repo, contains: *word, not_contains: *word}}
  git_diff_unstaged: &diff
    takes: [repo_path, context_lines]
    writes: false
    scopes: &contents [{from: path, arg: repo_path, as: tree}]
    args: *plain
  git_diff_staged: *diff
  git_diff:
    takes: [repo_path, target, context_lines]
    writes: false
    scopes: *contents
    args: {properties: {repo_path: *repo, target: *word}}
  git_show:
    takes: [repo_path, revision]
    writes: false
    scopes: *contents
    args: {properties: {repo_path: *repo, revision: *word}}
  git_commit:
    takes: [repo_path, message]
    writes: true
    # Not the tree: it holds .git, which the floor lets no tool write.
    scopes: &change [*folder, &repository {from: template, template: "git:repo:{repo_path}"}]
    args: *plain
  git_reset: {takes: [repo_path], writes: true, scopes: *change, args: *plain}
  git_add:
    takes: [repo_path, files]
    writes: true
    scopes: [*folder, *repository, {from: path, arg: files}]
    # Git would expand a wildcard to files that were not decided.
    args: {properties: {repo_path: *repo, files: {items: {not: {pattern: '[*?\[\\]'}}}}}
  git_create_branch:
    takes: [repo_path, branch_name, base_branch]
    writes: true
    scopes: *change
    args: {properties: {repo_path: *repo, branch_name: *word, base_branch: *word}}
  git_checkout:
    takes: [repo_path, branch_name]
    writes: true
    scopes: *change
    args: {properties: {repo_path: *repo, branch_name: *word}}
