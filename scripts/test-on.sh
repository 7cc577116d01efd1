#!/bin/sh
# Runs the tests on one version of Python, with the `lowest-direct` or `highest` dependencies.
set -eu
uv=$1 version=$2 resolution=$3
shift 3
environment=.venv-$version-$resolution

if ! python=$("$uv" python find --system --no-project "$version" 2>/dev/null); then
    python=$version # uv downloads it, unless conda-forge is at hand.
    if command -v micromamba >/dev/null; then
        prefix=$PWD/.venv-python-$version
        [ -d "$prefix" ] || micromamba create -q -y -p "$prefix" -c conda-forge "python=$version"
        python=$prefix/bin/python
    fi
fi

"$uv" venv -q --clear --python "$python" "$environment"
"$uv" pip install -q --compile-bytecode --python "$environment" --resolution "$resolution" --editable '.[test]'
"$environment/bin/python" -m pytest --numprocesses auto --dist loadfile "$@"
