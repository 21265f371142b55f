# shellcheck shell=bash disable=SC2034
# What run.sh has to know of the flags. Judging them is left to mcts_cli.

# A duration such as 90s, 1.5m or 1h30m, in seconds rounded up.
to_seconds() {
  awk -v text="$1" 'BEGIN {
    scale["ms"] = 0.001; scale["s"] = 1; scale["m"] = 60; scale["h"] = 3600
    while (match(text, /^[0-9.]+[a-z]*/)) {
      unit = amount = substr(text, 1, RLENGTH)
      text = substr(text, RLENGTH + 1)
      sub(/^[0-9.]+/, "", unit)
      total += amount * scale[unit]
    }
    printf "%d", total + 0.999
  }'
}

# Sets:
#   action          search, pack, help, serve, or query for whatever else does not search
#   flags           the arguments, with paths that still hold once run.sh has changed directory
#   out, work_dir   as mcts_cli will take them
#   budget, trials  the user's, if given; the budget in seconds
#   accuracy        the flags that say how close a result must be, for the final check
#   table_fd        where the final table goes: not among a dump
read_flags() {
  action=search flags=() accuracy=() budget='' trials='' table_fd=1
  out=$ROOT/optimized_lora.cu work_dir=$ROOT/.lora-mcts
  local count=$# name value dumps=false from=''
  while (($#)); do
    name=${1%%=*}
    unset value
    case $name in
      --out | --work-dir | --budget | --trials | --apply | --accuracy | --rtol | --atol | \
        --from | --warm-start | --subspace | --replay | --examples | --priors)
        if [[ $1 == *=* ]]; then
          value=${1#*=}
        elif [[ ${2---} != --* ]]; then
          value=$2
          shift
        fi
        [[ -n ${value:-} || ($name == --apply && -v value) ]] || die "$name needs a value"
        ;;&
      --out) value=$(realpath -ms -- "$value") out=$value ;;
      --work-dir) value=$(realpath -ms -- "$value") work_dir=$value ;;
      --warm-start | --subspace) value=$(realpath -ms -- "$value") ;;
      --priors) [[ $value == written ]] || value=$(realpath -ms -- "$value") ;;
      --replay | --examples) value=$(realpath -ms -- "$value") action=query ;;
      --budget) budget=$(to_seconds "$value") ;;
      --trials) trials=$value ;;
      --accuracy | --rtol | --atol) accuracy+=("$name=$value") ;;
      --from) from=$value ;;&
      --apply) action=query ;;&
      --apply | --from) if [[ $value == @?* ]]; then value=@$(realpath -ms -- "${value#@}"); fi ;;
      --dump-tree | --dump-ir) dumps=true table_fd=2 ;;
      --list-passes | --check-flags | --report | --study) action=query ;;
      --serve) action=serve ;;
      --in-features | --out-features)
        die "$name states a layer, and run.sh makes only optimized_lora.cu: use mcts_cli"
        ;;
      --program)
        die "$name states another problem, and run.sh makes only optimized_lora.cu: use mcts_cli"
        ;;
      --help | -h) action=help ;;
      --pack)
        ((count == 1)) || die "--pack takes no other flag"
        action=pack
        ;;
    esac
    if [[ -v value ]]; then flags+=("$name" "$value"); else flags+=("$1"); fi
    shift
  done
  if $dumps && [[ $action == search && -z $budget$trials$from ]]; then action=query; fi
}
