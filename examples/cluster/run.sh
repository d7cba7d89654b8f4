#!/bin/sh
# Runs the whole cluster on loopback, from a temporary folder, until Ctrl-C. See README.md.
set -eu

: "${ISSUER_PORT:=8180}" "${GATEWAY_PORTS:=8183 8184}" "${OPA_PORT:=8181}" "${BUNDLE_PORT:=8282}" "${POSTGRES_PORT:=8432}"
for program in kernos opa curl; do
    command -v $program >/dev/null || { echo "run.sh: $program must be on PATH" >&2; exit 2; }
done

work=$(mktemp -d)
started=""
finish() {
    [ -z "$started" ] || kill $started 2>/dev/null || true
    wait
    rm -rf "$work"
}
trap finish EXIT
trap 'exit 0' INT TERM
start() {
    "$@" >>"$work/log" 2>&1 &
    started="$! $started"
}
await() {
    for _ in $(seq 240); do
        "$@" >/dev/null 2>&1 && return
        sleep 0.5
    done
    cat "$work/log" >&2
    exit 1
}
answers() { curl --fail --noproxy '*' --max-time 10 "$1"; }

cp -R "$(dirname "$0")/." "$work"
cd "$work"

if [ -z "${KERNOS_STORE:-}" ]; then
    [ "$(id -u)" != 0 ] && command -v initdb >/dev/null ||
        { echo "run.sh: set KERNOS_STORE, or run it with initdb on PATH and not as root" >&2; exit 2; }
    # Only its socket, in this private folder: whoever can write to the store can approve.
    initdb --auth=trust --username=kernos --encoding=UTF8 --locale=C -D postgres >/dev/null
    start postgres -D postgres -k "$work" -p "$POSTGRES_PORT" --listen_addresses=
    await pg_isready -h "$work" -p "$POSTGRES_PORT"
    KERNOS_STORE="postgresql:///postgres?user=kernos&host=$work&port=$POSTGRES_PORT"
fi
OPA_TOKEN=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')
export KERNOS_STORE OPA_TOKEN
export OPA_URL="http://127.0.0.1:$OPA_PORT" ISSUER_URL="http://127.0.0.1:$ISSUER_PORT"
export BUNDLE_URL="http://127.0.0.1:$BUNDLE_PORT/team.tar.gz"

# The publisher
kernos keys generate issuer >/dev/null
kernos bundle keygen >/dev/null
kernos bundle build team.yaml >/dev/null
start kernos bundle serve dist/bundles --port "$BUNDLE_PORT"
await answers "$BUNDLE_URL"

# The issuer
start kernos serve --config issuer.yaml --listen "127.0.0.1:$ISSUER_PORT"

# The gateways, and their OPA
kernos bundle opa-config "$BUNDLE_URL" --key bundle.pub --token-env OPA_TOKEN >opa.yaml
start opa run --server --authentication=token --authorization=basic --skip-version-check --log-level error \
    --config-file opa.yaml --addr "127.0.0.1:$OPA_PORT"
for port in $GATEWAY_PORTS; do
    start kernos serve --config gateway.yaml --listen "127.0.0.1:$port"
done

for port in $ISSUER_PORT $GATEWAY_PORTS; do
    await answers "http://127.0.0.1:$port/v1/health"
done
token=$(kernos users add u-fay --role finance_admin --operator --config issuer.yaml 2>/dev/null)
echo "export TOKEN=$token"
echo "The issuer is on port $ISSUER_PORT, and the gateways on $GATEWAY_PORTS. Ctrl-C ends them." >&2
wait
