#!/usr/bin/env bash
# The service, the orchestrator and its sub-agent, as three processes in a throwaway folder.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
cd "$work"
cp "$here/kernos.yaml" .
kernos keys generate > /dev/null
credential=$(kernos users add u-ana --role support 2> /dev/null)

mkfifo started
kernos serve --listen 127.0.0.1:0 --json > started &
trap 'kill $!; wait; rm -rf "$work"' EXIT
url=$(python -c 'import json; print(json.loads(input())["url"])' < started)

KERNOS_URL=$url KERNOS_CREDENTIAL=$credential python "$here/orchestrator.py"
