// Enough of CUDA C++ for the host's compiler to build and run generated kernels. Threads are fibres.
#include <math.h>
#include <string.h>
#include <ucontext.h>

#include <utility>
#include <vector>

struct float4 { float x, y, z, w; };
static struct { unsigned x; } blockIdx, threadIdx;
static bool misaligned;

#define __global__
#define __launch_bounds__(...)
#define __shared__ static
#define alignas(bytes) __attribute__((aligned(bytes)))

static inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
static inline float __int_as_float(int bits) { float value; memcpy(&value, &bits, 4); return value; }
template <class A, class B> auto min(A a, B b) { return a < b ? a : b; }
template <class A, class B> auto max(A a, B b) { return a > b ? a : b; }

// A GPU faults on a 16-byte access that is not aligned. The host would not.
static inline float4* checked_quad(float* address) {
  misaligned |= (size_t)address % 16 != 0;
  return (float4*)address;
}

static const size_t STACK = 1 << 16;
static ucontext_t scheduler, fibres[1024];
static void (*kernel_body)(void**);
static void** kernel_arguments;
static unsigned finished;

static void __syncthreads() { swapcontext(&fibres[threadIdx.x], &scheduler); }
static void run_thread() { kernel_body(kernel_arguments); finished++; }

// 0, or 1 for a misaligned access, or 2 if only some threads reached a barrier.
static int run_grid(void (*body)(void**), bool barriers, unsigned blocks, unsigned threads, void** arguments) {
  static std::vector<char> stacks;
  if (barriers && stacks.size() < threads * STACK) stacks.resize(threads * STACK);
  kernel_body = body, kernel_arguments = arguments, misaligned = false;
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
    for (unsigned i = 0; barriers && i < threads; i++) {
      getcontext(&fibres[i]);
      fibres[i].uc_stack = {&stacks[i * STACK], 0, STACK};
      fibres[i].uc_link = &scheduler;
      makecontext(&fibres[i], run_thread, 0);
    }
    // Every other block runs backwards, so that a missing barrier shows whichever thread comes first.
    for (finished = 0; finished == 0;)
      for (unsigned i = 0; i < threads; i++) {
        threadIdx.x = blockIdx.x % 2 ? i : threads - 1 - i;
        if (barriers) swapcontext(&scheduler, &fibres[threadIdx.x]);
        else run_thread();
      }
    if (finished != threads) return 2;
  }
  return misaligned;
}

template <class... P, size_t... I> void unpack(void (*kernel)(P...), void** pointers, std::index_sequence<I...>) {
  kernel((P)pointers[I]...);
}
template <class... P> constexpr int arity(void (*)(P...)) { return sizeof...(P); }

#define EXPORT(name, barriers)                                                                      \
  extern "C" int parameters_##name() { return arity(name); }                                        \
  extern "C" int run_##name(unsigned blocks, unsigned threads, void** pointers) {                   \
    auto body = [](void** p) { unpack(name, p, std::make_index_sequence<arity(name)>()); };         \
    return run_grid(body, barriers, blocks, threads, pointers);                                     \
  }
