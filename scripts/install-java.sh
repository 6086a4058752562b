#!/bin/sh
# Make sure that Evenfeed finds Java 17 or later: the machine's own, a system package, or conda-forge's in .venv.
set -u

found() { .venv/bin/python -c 'from evenfeed.jobs.runtime.java import java_home; java_home()' 2>/dev/null; }
has() { command -v "$1" >/dev/null; }

found && exit 0
echo "Installing Java, which Spark needs." >&2

if has apt-get; then
    install="apt-get update && apt-get install -y openjdk-17-jre-headless || apt-get install -y default-jre-headless"
elif has dnf; then
    install="dnf install -y java-21-openjdk-headless"
else
    install=""
fi
if [ -n "$install" ]; then
    if [ "$(id -u)" = 0 ]; then sh -c "$install"; elif has sudo; then sudo -n sh -c "$install"; fi >&2
    found && exit 0
fi

for conda in micromamba mamba conda; do
    if has "$conda"; then
        "$conda" create --yes --quiet --prefix "$PWD/.venv/java" --override-channels -c conda-forge openjdk=17 >&2
        found && exit 0
    fi
done

if [ -n "$install" ]; then line="sudo sh -c '$install'"; else line="brew install --cask temurin@17"; fi
echo "Could not install Java 17. Run this, then try again: $line" >&2
exit 1
