/* The C interface of a CPU kernel that `slicewright kernel -o` wrote. The library needs only the C library.
   Kernels take denormal numbers as zero, and leave the caller's floating-point mode as it was. */
#ifndef SLICEWRIGHT_KERNEL_H
#define SLICEWRIGHT_KERNEL_H
#include <stdint.h>
#ifdef __cplusplus
extern "C" {
#endif

/* JSON, whose "arguments" give each argument's name, role, shape and strides, in the order of a call. */
const char *slicewright_kernel_description(void);

typedef struct SlicewrightKernel SlicewrightKernel;

/* Starts a thread on each of `count` cores, or with NULL on each that the caller may use.
   Returns NULL if memory or threads are short, or if this CPU lacks the kernel's instructions. */
SlicewrightKernel *slicewright_kernel_open(const int32_t *cores, int32_t count);

/* Takes a float pointer for each argument. No output may overlap another argument. One call at a time.
   After the first call, a kernel made with --fixed-filters takes NULL filters to mean the same again.
   Returns 0, or 1 + the number of an argument that is missing. */
int slicewright_kernel_run(SlicewrightKernel *kernel, void *const *arguments);

void slicewright_kernel_close(SlicewrightKernel *kernel);

/* For a program with threads of its own, in place of the three above. Pass `begin` a workspace of this many
   bytes, aligned to 64. Then call `join` once on each of at most `threads` threads. */
int64_t slicewright_kernel_workspace(int32_t threads);
void slicewright_kernel_begin(void *workspace, void *const *arguments);
void slicewright_kernel_join(void *workspace);

#ifdef __cplusplus
}
#endif
#endif
