# Runs the test "$@" under the tracer, and leaves its logs among the test's undeclared outputs.
# record/recorder.py has unpacked this folder into $folder, on whichever machine runs the test.
: >"$folder/events"
export ASAN_OPTIONS="verify_asan_link_order=0${ASAN_OPTIONS:+:$ASAN_OPTIONS}"
# The inner shell has the library, so it starts the test as any traced process starts a child.
LD_PRELOAD="$folder/tracer.so${LD_PRELOAD:+:$LD_PRELOAD}" "$BASH" -c 'exec "$@"' bash "$@"
code=$?
# `hits` is sparse: a header of 16 bytes, which starts with the number of 8-byte entries.
if count=$(od -An -N8 -tu8 "$folder/hits"); then
  { head -c $((16 + 8 * count)) "$folder/hits" && cat "$folder/events" && printf 'end 0 \0'; } \
    >"$TEST_UNDECLARED_OUTPUTS_DIR/bzlyard-trace.log"
fi
rm -rf "$folder"
exit "$code"
