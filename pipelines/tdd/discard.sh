# shellcheck shell=bash
# Back to the last safety commit.
git reset -q --hard && git clean -qfd -- :/
