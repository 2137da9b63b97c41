# Each argument is RAIL:GPU:NIC:PORT:GBPS, or RAIL:REASON for one that is dead. The client has SERVER set.
# shellcheck shell=sh disable=SC2086
write() {
  nic=$(echo "$TOPO_NICS" | cut -d, -f"$nic")
  timeout "$1" ib_write_bw --ib-dev="$nic" --ib-port="$port" --port=$((18515 + rail)) \
    ${GPU_FLAG:+"$GPU_FLAG=$gpu"} $FLAGS --size=1048576 --qp=4 --duration=10 --report_gbits \
    --output=bandwidth $SERVER 2>&1
}
status=0
for line; do
  IFS=: read -r rail gpu nic port rate <<END
$line
END
  if [ -z "$nic" ]; then
    echo "rail $rail: FAILED, $gpu"
    status=$ON_FAILURE
    continue
  fi
  if [ -z "$SERVER" ]; then
    write 1800 &
    continue
  fi
  # perftest gives up at once on a server that has yet to start.
  until said=$(write 120) || [ "$WAITS" = 0 ] || ! echo "$said" | grep -q 'socket connection'; do
    WAITS=$((WAITS - 1))
    sleep 5
  done
  gbps=$(echo "$said" | sed -n 's/^ *\([0-9][0-9]*\)\.[0-9]* *$/\1/p' | tail -n 1)
  if [ -z "$gbps" ]; then
    printf 'rail %s: FAILED\n%s\n' "$rail" "$said"
    status=$ON_FAILURE
  elif [ $((100 * gbps)) -lt $((85 * rate)) ]; then
    echo "rail $rail: SLOW, $gbps of $rate Gb/s"
    status=$ON_FAILURE
  else
    echo "rail $rail: ok, $gbps Gb/s"
  fi
done
wait
exit $status
