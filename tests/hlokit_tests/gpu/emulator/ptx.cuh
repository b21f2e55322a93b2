// Takes the place of the back end's ptx.cuh, and gives a host compiler what NVRTC has built in.
#pragma once
#include <math.h>
#include <string.h>

#include "scheduler.h"

#define __device__
#define __global__
#define __launch_bounds__(threads)
#define SHARED(type, name, count) \
  const emulator::Shared<type, (count)> name = {(type*)emulator::shared(__LINE__, sizeof(type) * (count))}

using emulator::blockDim;
using emulator::blockIdx;
using emulator::threadIdx;

namespace emulator {

template <class T, long COUNT>
struct Shared {
  T* data;
  T& operator[](long i) const {
    if (i < 0 || i >= COUNT) fail("shared memory is indexed out of bounds");
    return data[i];
  }
};

// Every parameter of a kernel is a pointer or an s64.
template <class... Parameters>
void call(void (*kernel)(Parameters...), const unsigned long long* arguments, int count) {
  if (count != sizeof...(Parameters)) fail("the kernel has another number of parameters");
  struct InOrder {
    InOrder(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
  };
  InOrder{kernel, (Parameters)*arguments++...};
}

}  // namespace emulator

inline void __syncthreads() { emulator::meet_block(false); }
inline int __syncthreads_or(int value) { return emulator::meet_block(value); }
inline unsigned __shfl_sync(unsigned, unsigned value, int lane) { return emulator::meet_warp(value)[lane & 31]; }
inline unsigned __ballot_sync(unsigned, int value) {
  const unsigned* votes = emulator::meet_warp(value != 0);
  unsigned mask = 0;
  for (int lane = 0; lane < 32; ++lane) mask |= votes[lane] << lane;
  return mask;
}

// Fibers switch only where they ask to, so these are atomic as they stand.
template <class T> T atomicAdd(T* at, T value) { T old = *at; *at = old + value; return old; }
inline int atomicAdd(int* at, int value) { return atomicAdd((unsigned*)at, (unsigned)value); }
template <class T> T atomicCAS(T* at, T expected, T value) {
  emulator::pause();
  T old = *at;
  if (old == expected) *at = value;
  return old;
}

inline void publish_word(unsigned long long* word, unsigned long long value) { emulator::pause(), *word = value; }
inline unsigned long long poll_word(const unsigned long long* word) { return emulator::pause(), *word; }

inline void __nanosleep(unsigned) {}

inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }
inline double emulated_rsqrt(double x) { return 1 / sqrt(x); }
#define rsqrt emulated_rsqrt
#define rsqrtf(x) ((float)emulated_rsqrt(x))
#define cospi(x) cos(M_PI * (x))
#define sinpi(x) sin(M_PI * (x))
#define cospif(x) ((float)cospi(x))
#define sinpif(x) ((float)sinpi(x))

inline float half_to_float(unsigned short bits) { _Float16 x; memcpy(&x, &bits, 2); return x; }
inline unsigned short float_to_half(float x) { _Float16 h = x; unsigned short bits; memcpy(&bits, &h, 2); return bits; }
