// Enough of CUDA C++ for the host's compiler to build and run generated kernels. Threads are fibres.
#include <math.h>
#include <string.h>
#include <ucontext.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

struct float4 { float x, y, z, w; };
struct uint2 { unsigned x, y; };
static struct { unsigned x; } blockIdx, threadIdx;
static bool misaligned;
alignas(1024) static char shared_memory[256 << 10];

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define alignas(bytes) __attribute__((aligned(bytes)))

static inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
static inline float __int_as_float(int bits) { float value; memcpy(&value, &bits, 4); return value; }
static inline float __uint_as_float(unsigned bits) { return __int_as_float(bits); }
static inline unsigned __float_as_uint(float value) { unsigned bits; memcpy(&bits, &value, 4); return bits; }
static inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
template <class A, class B> auto min(A a, B b) { return a < b ? a : b; }
template <class A, class B> auto max(A a, B b) { return a > b ? a : b; }

// A GPU faults on an access that is not aligned to its size. The host would not.
template <class T> T* checked(const void* address) {
  misaligned |= (size_t)address % sizeof(T) != 0;
  return (T*)address;
}

static const size_t STACK = 1 << 16;
static ucontext_t scheduler, fibres[1024];
static void (*kernel_body)(void**);
static void** kernel_arguments;

// What each thread has stopped at: the block's barrier, the kernel's end, or an instruction for its whole warp.
using Stop = void (*)(unsigned first_thread);
static Stop stops[1024];
static const Stop BARRIER = Stop(1), END = nullptr;

static void wait_for(Stop stop) { stops[threadIdx.x] = stop, swapcontext(&fibres[threadIdx.x], &scheduler); }
static void __syncthreads() { wait_for(BARRIER); }
static void run_thread() { kernel_body(kernel_arguments), stops[threadIdx.x] = END; }
static bool agree(unsigned first, unsigned count) { return std::count(stops + first, stops + first + count, stops[first]) == count; }

// Up to the next barrier, so that a warp's own instructions order nothing between warps.
static bool run_warp(unsigned first, unsigned count, bool barriers, bool backwards) {
  for (;; stops[first](first)) {
    for (unsigned i = 0; i < count; i++) {
      threadIdx.x = first + (backwards ? count - 1 - i : i);
      if (barriers) swapcontext(&scheduler, &fibres[threadIdx.x]);
      else run_thread();
    }
    if (!agree(first, count)) return false;
    if (stops[first] == BARRIER || stops[first] == END) return true;
    if (count != 32) return false;
  }
}

// 0, or 1 for a misaligned access, 2 if only some threads reached a barrier or a warp's instruction, or 3 for a
// write past the launch's shared memory.
static int run_grid(void (*body)(void**), bool barriers, unsigned blocks, unsigned threads, unsigned shared, void** arguments) {
  static std::vector<char> stacks;
  if (barriers && stacks.size() < threads * STACK) stacks.resize(threads * STACK);
  kernel_body = body, kernel_arguments = arguments, misaligned = false;
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
    if (barriers) memset(shared_memory, 0xff, shared + 1024);
    for (unsigned i = 0; barriers && i < threads; i++) {
      getcontext(&fibres[i]);
      fibres[i].uc_stack = {&stacks[i * STACK], 0, STACK};
      fibres[i].uc_link = &scheduler;
      makecontext(&fibres[i], run_thread, 0);
    }
    // Every other block runs backwards, so that a missing barrier shows whichever thread comes first.
    bool backwards = blockIdx.x % 2 == 0;
    do {
      for (unsigned i = 0, warps = (threads + 31) / 32; i < warps; i++) {
        unsigned first = 32 * (backwards ? warps - 1 - i : i);
        if (!run_warp(first, min(32u, threads - first), barriers, backwards)) return 2;
      }
      if (!agree(0, threads)) return 2;
    } while (stops[0] != END);
    if (barriers && std::count(shared_memory + shared, shared_memory + shared + 1024, char(0xff)) != 1024) return 3;
  }
  return misaligned;
}

// Each argument is an address or, after those, an integer.
template <class... P, size_t... I> void unpack(void (*kernel)(P...), void** arguments, std::index_sequence<I...>) {
  kernel((P)(size_t)arguments[I]...);
}
template <class... P> constexpr int arity(void (*)(P...)) { return sizeof...(P); }
template <class... P> constexpr int pointers(void (*)(P...)) { return (0 + ... + std::is_pointer_v<P>); }

#define EXPORT(name, barriers)                                                                      \
  extern "C" int parameters_##name() { return arity(name); }                                        \
  extern "C" int pointers_##name() { return pointers(name); }                                       \
  extern "C" int run_##name(unsigned blocks, unsigned threads, unsigned shared, void** arguments) { \
    auto body = [](void** p) { unpack(name, p, std::make_index_sequence<arity(name)>()); };         \
    return run_grid(body, barriers, blocks, threads, shared, arguments);                              \
  }

#include "cuda_ptx.h"
