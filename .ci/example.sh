# What the scripts that try the example projects share.

root=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)

# copy_example NAME [FOLDER]
# Enters a copy of the example, which depends on the last commit by git URL.
copy_example() {
    if (($# > 1)); then
        mkdir "$2"
        copy=$2
    else
        copy=$(mktemp -d)
        trap 'rm -rf "$copy"' EXIT
    fi
    git -C "$root" archive "HEAD:examples/$1" | tar -xC "$copy"
    local source="git = \"file://${root// /%20}\", rev = \"$(git -C "$root" rev-parse HEAD)\""
    cd "$copy"
    sed -i.bak "s|path = \"../../toolkit/[^\"]*\"|$source|" Cargo.toml && rm Cargo.toml.bak
}

# expect succeeds|fails PATTERN COMMAND...
expect() {
    local wanted=$1 pattern=$2 outcome=succeeds output
    shift 2
    output=$("$@" 2>&1) || outcome=fails
    if [[ $outcome != "$wanted" ]] || ! grep -Eq "$pattern" <<<"$output"; then
        printf '%s\n\nexpected that `%s` %s and prints /%s/\n' "$output" "$*" "$wanted" "$pattern" >&2
        return 1
    fi
    echo "ok: $pattern"
}

# edited FILE SED-SCRIPT COMMAND...
edited() {
    local file=$1 script=$2 status=0
    shift 2
    sed -i.bak "$script" "$file"
    "$@" || status=$?
    mv "$file.bak" "$file" && touch "$file"
    return $status
}
