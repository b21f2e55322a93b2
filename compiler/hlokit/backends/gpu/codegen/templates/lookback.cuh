// How the tiles of one row pass their carry on in a single pass: decoupled look-back
// (Merrill and Garland, 2016).
#pragma once
#include "warps.cuh"

enum TileState : u32 { PENDING, TILE_TOTAL, ROW_PREFIX };

// Polling competes in L2 with the very writes that it waits for. These are CUB's default pauses.
constexpr u32 FIRST_POLL_NANOSECONDS = 450, NEXT_POLL_NANOSECONDS = 350;

// Each 32 bits of the value travel in one word with the state, so no fence is needed.
template <class T>
__device__ inline void publish_tile(u64* states, s64 tile, TileState state, T value) {
  Words<T> words = to_words(value);
  constexpr int COUNT = sizeof(words) / 4;
#pragma unroll
  for (int i = 0; i < COUNT; ++i) {
    publish_word(states + tile * COUNT + i, (u64)state << 32 | words.at[i]);
  }
}

// A value that is half replaced reads as PENDING.
template <class T>
__device__ inline u32 poll_tile(const u64* states, s64 tile, T& value) {
  Words<T> words;
  constexpr int COUNT = sizeof(words) / 4;
  u32 state = PENDING;
#pragma unroll
  for (int i = 0; i < COUNT; ++i) {
    u64 word = poll_word(states + tile * COUNT + i);
    words.at[i] = (u32)word;
    state = i == 0 || state == word >> 32 ? word >> 32 : PENDING;
  }
  value = bit_cast<T>(words);
  return state;
}

// Run by one warp: everything before `tile`, which is not its row's first, combined in order.
template <class Op, class T>
__device__ inline T look_back(const u64* states, s64 tile) {
  const int lane = threadIdx.x % 32;
  T carry = {};
  __nanosleep(FIRST_POLL_NANOSECONDS);
  for (s64 nearest = tile - 1;; nearest -= 32) {
    T value = {};
    u32 state, prefixes;
    int last;
    while (true) {
      // A row's first tile publishes only a prefix, so no lane past it is ever needed.
      state = lane <= nearest ? poll_tile(states, nearest - lane, value) : PENDING;
      prefixes = __ballot_sync(ALL_LANES, state == ROW_PREFIX);
      last = prefixes ? __ffs(prefixes) - 1 : 31;
      if (!__ballot_sync(ALL_LANES, state == PENDING && lane <= last)) break;
      __nanosleep(NEXT_POLL_NANOSECONDS);
    }
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
      T earlier = shuffle(value, lane + step);
      if (lane + step <= last) value = Op::combine(earlier, value);
    }
    value = shuffle(value, 0);
    carry = nearest == tile - 1 ? value : Op::combine(value, carry);
    if (prefixes) return carry;
  }
}
