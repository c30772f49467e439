#!/usr/bin/env bash
# Everything that needs a real GPU, on a machine that needs no cargo. `cargo xtask dist` puts this beside what it runs.
#   on_gpu.sh RESULTS [STEP…]      The steps are verify, sanitize, python, bench and scoreboard; by default all.
# DEVICES (default "cuda wgpu") and CASES (2000) set the extent. SCOREBOARD is a script that times polyop beside PyTorch.
set -uo pipefail
dist=$(dirname "$(realpath "$0")")
results=$(realpath -m "${1:?usage: on_gpu.sh RESULTS [STEP…]}")
shift
mkdir -p "$results"
PYTHONPATH=$(mktemp -d)
export PYTHONPATH
trap 'rm -r "$PYTHONPATH"' EXIT
python3 -m zipfile -e "$dist"/polyop-*.whl "$PYTHONPATH" || exit
failures=0

# Runs a command into a log of that name, and prints how it ended.
logged() {
    local log=$results/$1.txt start=$SECONDS outcome=ok
    "${@:2}" >"$log" 2>&1 || { outcome=FAILED; failures=$((failures + 1)); }
    echo "$outcome $1 ($((SECONDS - start)) s): $(tail -n 1 "$log")"
}

logged devices "$dist/polyop" devices
for step in ${*:-verify sanitize python bench scoreboard}; do
    case $step in
    verify) for device in ${DEVICES:-cuda wgpu}; do
        logged "verify-$device" "$dist/polyop" verify --device "$device" --cases "${CASES:-2000}"
    done ;;
    sanitize) for tool in memcheck racecheck synccheck initcheck; do
        logged "$tool" compute-sanitizer --tool "$tool" --error-exitcode 1 "$dist/polyop" verify --device cuda --cases 200
    done ;;
    python) [[ ${DEVICES:-cuda} != *cuda* ]] || logged torch python3 -c "import torch; assert torch.cuda.is_available()"
        logged python python3 -m pytest -q -rs -p no:cacheprovider "$dist/bindings/python/tests" -k "cuda or wgpu" ;;
    bench) for device in ${DEVICES:-cuda wgpu}; do
        logged "bench-$device" "$dist/polyop" bench --device "$device" --file "$dist/workloads.txt"
    done ;;
    scoreboard) logged scoreboard python3 "${SCOREBOARD:-SCOREBOARD-is-not-set}" batchnorm pooling --device cuda --geomean 1.3 --worst 0.9
        logged scoreboard-products python3 "${SCOREBOARD:-SCOREBOARD-is-not-set}" matmul convolution rnn attention --device cuda ;;
    *) echo "there is no step $step" && exit 2 ;;
    esac
done
exit $((failures > 0))
