#!/bin/sh
# Prints a folder with Debian 13's containerd, which has CDI; Debian 12's has not. The sandbox runs
# the containerd on PATH:  PATH=$(scripts/containerd-with-cdi.sh):$PATH gpushare sandbox up
set -eu
folder=/var/cache/gpushare/tools/containerd-debian-13

if [ ! -d "$folder" ]; then
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    mmdebstrap --variant=extract --include=containerd trixie "$scratch/root" >&2
    mkdir -p "$scratch/bin" "$(dirname "$folder")"
    cp "$scratch"/root/usr/bin/containerd* "$scratch/root/usr/bin/ctr" "$scratch/bin"
    mv "$scratch/bin" "$folder"
fi
echo "$folder"
