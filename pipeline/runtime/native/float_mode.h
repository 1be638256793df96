/* The floating-point mode that kernels run in: round to nearest, no traps, and denormal numbers taken as zero.
   An x86 core takes a hundred times as long over a denormal, and weight decay leaves whole filters of them. */
#ifndef SLICEWRIGHT_FLOAT_MODE_H
#define SLICEWRIGHT_FLOAT_MODE_H
#include <stdint.h>

#if defined(__x86_64__)
typedef uint32_t FloatMode;
#define KERNEL_FLOAT_MODE 0x9FC0 /* MXCSR: flush to zero, all exceptions masked, denormals are zero */
#define READ_FLOAT_MODE(mode) __asm__ volatile("stmxcsr %0" : "=m"(mode) : : "memory")
#define WRITE_FLOAT_MODE(mode) __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory")
#elif defined(__aarch64__)
typedef uint64_t FloatMode;
#define KERNEL_FLOAT_MODE (1 << 24) /* FPCR: flush to zero */
#define READ_FLOAT_MODE(mode) __asm__ volatile("mrs %0, fpcr" : "=r"(mode) : : "memory")
#define WRITE_FLOAT_MODE(mode) __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory")
#else
#error "Slicewright runs on x86-64 and aarch64."
#endif

/* Sets the calling thread's mode, and returns the one it had. */
static inline FloatMode swap_float_mode(FloatMode mode) {
    FloatMode before;
    READ_FLOAT_MODE(before);
    WRITE_FLOAT_MODE(mode);
    return before;
}
#endif
