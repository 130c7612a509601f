#!/bin/sh
# A worker in curl and jq. It writes each task's body in capitals, and stops when no task is ready.
# It needs FELIX_RUN, and an agent's token in FELIX_TOKEN. FELIX_GATEWAY names another gateway than this machine's.
set -eu

# Sends stdin to a method. The token goes by a descriptor, since other users can read a command line.
call() {
    curl --silent --show-error --fail-with-body --data-binary @- --header "Content-Type: application/json" \
        --header @/dev/fd/3 "${FELIX_GATEWAY:-http://127.0.0.1:4621}/api/v1/runs/$FELIX_RUN/$1" 3<<END
Authorization: Bearer $FELIX_TOKEN
END
}

while :; do
    claim=$(echo '{"wait_s": 1}' | call task_claim) || { printf '%s\n' "$claim" >&2; exit 1; }
    [ "$claim" != null ] || break
    printf '%s' "$claim" | jq '{task, fence, result: (.body | ascii_upcase)}' | call task_complete
    echo
done
echo '{}' | call leave >/dev/null
