#!/usr/bin/env bash
# Train from YAML, interrupt, resume and replay. Results go to logs/ in the current folder.
set -euo pipefail
task=(--algo dea2c --env DeepSea-14-v0)
train=(sb3-derl train "${task[@]}" -conf "$(dirname "$0")/deep_sea.yml" --seed 0 --eval-freq 10000 --verbose 0 --num-threads 1)

"${train[@]}" -f logs/first &
run=logs/first/dea2c/DeepSea-14-v0_1
while [ ! -e "$run/best_model.zip" ] && kill -0 $!; do sleep 0.2; done
kill -TERM $!  # as Ctrl-C does, this saves the model before it exits
wait $! || true

"${train[@]}" -i "$run/DeepSea-14-v0.zip" -n 40000
sb3-derl enjoy "${task[@]}" --no-render -n 42
