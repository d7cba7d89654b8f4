# The floor: files that no remit and no approval reaches. A bundle's own data replaces these lists key by key.
#
#   /etc/shadow          that path, and all below it
#   .ssh, .git/hooks     that name, or run of names, in any folder, and all below it
#   .env.*               a closing * stands for the rest of a name
#   /proc/*/environ      /proc/*/ stands for any process
#   .git/.               the folder itself, not what it holds
#
# Letter case is ignored. A * anywhere else is an error.

# Neither read nor written.
credentials:
  - .aws
  - .azure
  - .cargo/credentials*
  - .config/gcloud
  - .config/gh/hosts.yml
  - .docker/config.json
  - .env
  - .env.*
  - .git-credentials
  - .gnupg
  - .kube
  - .netrc
  - .npmrc
  - .pgpass
  - .pypirc
  - .ssh
  - .vault-token
  - Library/Keychains
  - /etc/gshadow*
  - /etc/shadow*
  - /etc/ssh/ssh_host_*
  - /etc/ssl/private
  - /private/etc/master.passwd
  - /private/etc/ssh/ssh_host_*
  - /proc/*/environ
  - /proc/*/mem
  - /proc/*/task
  - /proc/kcore
  - /run/secrets
  - /var/run/secrets

# Not written, since what they hold is run later.
persistence:
  - .bash_aliases
  - .bash_login
  - .bash_logout
  - .bash_profile
  - .bashrc
  - .claude/settings.json
  - .claude/settings.local.json
  - .codex/config.toml
  - .codex/hooks.json
  - .config/autostart
  - .config/environment.d
  - .config/fish
  - .config/git
  - .config/systemd
  - .cshrc
  - .cursor/hooks.json
  - .envrc
  - .git/.
  - .git/branches
  - .git/commondir
  - .git/config
  - .git/config.worktree
  - .git/hooks
  - .git/modules
  - .git/remotes
  - .gitconfig
  - .kshrc
  - .local/share/systemd
  - .profile
  - .tcshrc
  - .xinitrc
  - .xprofile
  - .zlogin
  - .zlogout
  - .zprofile
  - .zshenv
  - .zshrc
  - Library/LaunchAgents
  - Library/LaunchDaemons
  - /private/var/at
  - /run/systemd
  - /var/spool/cron

# Not written.
system:
  - /Applications
  - /bin
  - /boot
  - /dev
  - /etc
  - /lib
  - /lib32
  - /lib64
  - /Library
  - /libx32
  - /private/etc
  - /private/var/db
  - /proc
  - /sbin
  - /sys
  - /System
  - /usr

# Each lifts only an entry that is a part of it: /usr/src/app is open, /usr/src/app/.env is not.
exceptions:
  - .env.example
  - .env.sample
  - .env.template
  - /dev/null
  - /usr/src
