#!/usr/bin/env bash
# Everything that needs a real GPU, on a machine that needs no cargo. `cargo xtask dist` puts this beside what it runs.
#   on_gpu.sh RESULTS [STEP…]      By default the steps are verify, sanitize, python, bench and peers.
# RESULTS/report.txt gets every step's outcome and log. It needs Python with PyTorch, NumPy and pytest.
# DEVICES (by default those of cuda and wgpu that exist), CASES (2000) and PROBLEMS (gpu.txt) set the extent.
# The further step scoreboard runs the script that SCOREBOARD names.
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
report=$results/report.txt
echo "polyop on $(uname -srm), $(date -u +%F)" >"$report"
if [[ ! -v DEVICES ]]; then
    DEVICES=$("$dist/polyop" devices | grep -oE '^(cuda|wgpu):0' | cut -d: -f1 | xargs)
    [[ $DEVICES ]] || { "$dist/polyop" devices; echo "there is no GPU"; exit 2; }
fi

# Runs a command into a log of that name, prints how it ended, and adds both to the report.
logged() {
    local log=$results/$1.txt start=$SECONDS outcome=ok
    "${@:2}" >"$log" 2>&1 || { outcome=FAILED; failures=$((failures + 1)); }
    echo "$outcome $1 ($((SECONDS - start)) s): $(tail -n 1 "$log")"
    printf '\n## %s: %s\n%s\n' "$1" "$outcome" "$(cat "$log")" >>"$report"
}

logged devices "$dist/polyop" devices
for step in ${*:-verify sanitize python bench peers}; do
    case $step in
    verify) for device in $DEVICES; do
        logged "verify-$device" "$dist/polyop" verify --device "$device" --cases "${CASES:-2000}"
    done ;;
    sanitize) [[ $DEVICES != *cuda* ]] || for tool in memcheck racecheck synccheck initcheck; do
        logged "$tool" compute-sanitizer --tool "$tool" --error-exitcode 1 "$dist/polyop" verify --device cuda --cases 200
    done ;;
    python) [[ $DEVICES != *cuda* ]] || logged torch python3 -c "import torch; assert torch.cuda.is_available()"
        logged python python3 -m pytest -q -rs -p no:cacheprovider "$dist/bindings/python/tests" -k "cuda or wgpu" ;;
    bench) for device in $DEVICES; do
        logged "bench-$device" "$dist/polyop" bench --device "$device" --file "$dist/workloads.txt"
    done ;;
    peers) for device in $DEVICES; do
        logged "peers-$device" env PYTHONPATH="$PYTHONPATH:$dist" python3 -m benches.peers.gpu "$device" "${PROBLEMS:-$dist/gpu.txt}"
    done ;;
    scoreboard) logged scoreboard python3 "${SCOREBOARD:-SCOREBOARD-is-not-set}" batchnorm pooling --device cuda --geomean 1.3 --worst 0.9
        logged scoreboard-products python3 "${SCOREBOARD:-SCOREBOARD-is-not-set}" matmul convolution rnn attention --device cuda ;;
    *) echo "there is no step $step" && exit 2 ;;
    esac
done
echo "The report is $report."
exit $((failures > 0))
