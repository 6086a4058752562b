#!/bin/sh
# Write the .env that compose reads, with new secrets: configure.sh WORKSPACE
set -eu

file=$(dirname "$0")/.env
workspace=${1:?Name the folder of the workspace}
if [ -e "$file" ]; then
    echo "$file exists, and the database needs its secrets. Edit it to change the workspace." >&2
    exit 1
fi

secret() { head -c "$1" /dev/urandom | base64 | tr -d '\n' | tr '+/' '_-'; }

umask 077
mkdir -p "$workspace"
owner=$(id -u)
if [ "$owner" = 0 ]; then
    owner=50000
    echo "No container runs as root. Give them the workspace with: chown -R $owner '$workspace'" >&2
fi
cat >"$file" <<EOF
EVENFEED_WORKSPACE="$(cd "$workspace" && pwd | sed 's/[\\"$]/\\&/g')"
EVENFEED_UID=$owner
ADMIN_PASSWORD=$(secret 15)
POSTGRES_PASSWORD=$(secret 24)
SPARK_SECRET=$(secret 33)
FERNET_KEY=$(secret 32)
JWT_SECRET=$(secret 66)
API_SECRET=$(secret 33)
EOF
echo "Wrote $file. Log in to Airflow as admin, with its ADMIN_PASSWORD."
