#!/bin/sh
# One service of docker-compose.yml, run in the directory where its volumes are mounted:
#   duobayes-site holder NAME LISTEN PEER [PEER_ADDRESS]
#   duobayes-site driver ALICE_ADDRESS BOB_ADDRESS [OPTIONS OF learn]
set -eu

# set_up NAME [OPTIONS OF init]: make the folder unless it is there, and publish its certificate.
set_up() {
    [ -e folder/folder.json ] || duobayes init folder --name "$@"
    cp "folder/$1.crt" "certificates/$1/new"
    mv "certificates/$1/new" "certificates/$1/$1.crt"
}

# patiently WHAT COMMAND...: try for five minutes. Say what is awaited, and each new reason why.
patiently() {
    what=$1 said='' end=$(($(date +%s) + 300))
    shift
    until why=$("$@" 2>&1 >/dev/null); do
        [ "$why" = "$said" ] || printf 'Waiting for %s: %s\n' "$what" "$why"
        said=$why
        [ "$(date +%s)" -lt "$end" ] || { echo "error: gave up waiting for $what" >&2 && exit 4; }
        sleep 0.5
    done
}

# trust NAME ROLE [ADDRESS]
trust() {
    patiently "the certificate of $1" ls "certificates/$1/$1.crt"
    duobayes trust folder "certificates/$1/$1.crt" --as "$2" ${3:+--address "$3"}
}

# Succeeds unless `check` finds something that waiting may mend.
holders_are_up() {
    duobayes check folder || [ $? -ne 4 ]
}

# Stands in for the person who would read each request. The driver says when it has lodged one.
approve_the_example() {
    while sleep 0.5 && kill -0 "$1" 2>/dev/null; do
        lodged=$(cat certificates/driver/lodged 2>/dev/null || true)
        [ "$lodged" = "${seen:-}" ] || duobayes approve folder --study example --yes || true
        seen=$lodged
    done
}

# Succeeds unless a holder lacks an approval. `learn` names any other refusal.
approvals_are_in() {
    ! duobayes learn folder "$@" --dry-run | grep -F 'exact results need' >&2
}

case $1 in
holder)
    set_up "$2" --data data.csv --id id --listen "$3" --offer-all
    trust "$4" peer "${5:-}"
    trust driver driver
    approve_the_example $$ &
    exec duobayes serve folder
    ;;
driver)
    set_up driver
    trust alice party "$2"
    trust bob party "$3"
    shift 3
    patiently "the holders" holders_are_up
    duobayes learn folder "$@" --dry-run
    date +%s%N >certificates/driver/lodged
    patiently "the approvals" approvals_are_in "$@"
    duobayes learn folder "$@" --dry-run | sed -n "/holders' answers/,\$p"
    exec duobayes learn folder "$@"
    ;;
*)
    echo "error: the first argument must be holder or driver" >&2
    exit 2
    ;;
esac
