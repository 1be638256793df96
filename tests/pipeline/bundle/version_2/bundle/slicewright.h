/* Runs a Slicewright bundle from C or C++. Link with the libslicewright.so beside this file.

   No function prints or aborts. One that fails returns NULL, or a code other than 0, and `slicewright_error` says
   why. Any number of threads may use one model at once. */
#ifndef SLICEWRIGHT_H
#define SLICEWRIGHT_H
#include <stddef.h>
#include <stdint.h>
#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* ONNX's numbers for element types, and three more for values that are not tensors. */
enum {
    SLICEWRIGHT_FLOAT32 = 1,
    SLICEWRIGHT_UINT8 = 2,
    SLICEWRIGHT_INT8 = 3,
    SLICEWRIGHT_UINT16 = 4,
    SLICEWRIGHT_INT16 = 5,
    SLICEWRIGHT_INT32 = 6,
    SLICEWRIGHT_INT64 = 7,
    SLICEWRIGHT_STRING = 8, /* each element is a `const char *` to UTF-8 */
    SLICEWRIGHT_BOOL = 9,
    SLICEWRIGHT_FLOAT16 = 10,
    SLICEWRIGHT_FLOAT64 = 11,
    SLICEWRIGHT_UINT32 = 12,
    SLICEWRIGHT_UINT64 = 13,
    SLICEWRIGHT_COMPLEX64 = 14,
    SLICEWRIGHT_COMPLEX128 = 15,
    SLICEWRIGHT_NONE = 0,      /* an optional value that is left out; in a description, a type not known */
    SLICEWRIGHT_SEQUENCE = -1, /* of rank 1, and each element is a SlicewrightTensor */
    SLICEWRIGHT_MAP = -2       /* like a sequence of two: the keys and the values */
};

/* Data are dense and row-major. */
typedef struct {
    const char *name;
    int32_t type, rank;
    const int64_t *shape;
    void *data;
} SlicewrightTensor;

/* Start from all zeros, which are the defaults. */
typedef struct {
    int32_t threads;         /* the most that one call runs on. 0: one a core, within the cgroup's CPU quota */
    const char *onnxruntime; /* its C library. NULL: $SLICEWRIGHT_ONNXRUNTIME, or else libonnxruntime.so.1 */
    const char *opencl;      /* NULL: $SLICEWRIGHT_OPENCL, or else libOpenCL.so.1 */
    void *reserved[13];      /* for later options: leave it zero */
} SlicewrightOptions;

typedef struct SlicewrightModel SlicewrightModel;
typedef struct SlicewrightOutputs SlicewrightOutputs;

/* `bundle` is the folder, and `options` may be NULL. A bundle is native code: load only those that you trust. */
SlicewrightModel *slicewright_load(const char *bundle, const SlicewrightOptions *options);

/* A line for each planned processor that is missing here, with what stands in for it. NULL if none is. */
const char *slicewright_warning(const SlicewrightModel *model);

/* No call on the model may be running. Its outputs stay valid. NULL is ignored. */
void slicewright_unload(SlicewrightModel *model);

/* Descriptions in the model's order, with no data; NULL past the last. A size that can vary is -1, and so is a rank
   that only a run can tell. They last as long as the model. */
size_t slicewright_input_count(const SlicewrightModel *model);
size_t slicewright_output_count(const SlicewrightModel *model);
const SlicewrightTensor *slicewright_input_info(const SlicewrightModel *model, size_t index);
const SlicewrightTensor *slicewright_output_info(const SlicewrightModel *model, size_t index);

/* Takes every input once, by name and in any order. They are only read, and only during the call. */
SlicewrightOutputs *slicewright_infer(SlicewrightModel *model, const SlicewrightTensor *inputs, size_t count);

/* An output, which lasts until the release. */
const SlicewrightTensor *slicewright_output(const SlicewrightOutputs *outputs, const char *name);
const SlicewrightTensor *slicewright_output_at(const SlicewrightOutputs *outputs, size_t index);

/* NULL is ignored. */
void slicewright_release(SlicewrightOutputs *outputs);

/* What `slicewright_infer` would return, with no data and without running. The inputs need no data either. */
SlicewrightOutputs *slicewright_output_shapes(SlicewrightModel *model, const SlicewrightTensor *inputs, size_t count);

/* Writes some or all outputs into the caller's buffers. Each of `outputs` has the name, type and shape of an output of
   numbers, and data that overlap no input's. Returns 0, or the error's code. */
int slicewright_infer_into(SlicewrightModel *model, const SlicewrightTensor *inputs, size_t count,
                           const SlicewrightTensor *outputs, size_t output_count);

/* As `slicewright_infer_into`, for a bundle with a gpu target. Each tensor's data may be in the memory of CUDA device
   `device`, or in the host's. They are read after the work that is queued in `stream`, a cudaStream_t or NULL, and the
   outputs are complete on return. Only what the plan gives to another processor goes through the host. */
int slicewright_infer_on_gpu(SlicewrightModel *model, int32_t device, void *stream, const SlicewrightTensor *inputs,
                             size_t count, const SlicewrightTensor *outputs, size_t output_count);

/* The bytes of a tensor's data, or -1 if its type or a size is not known. */
int64_t slicewright_bytes(const SlicewrightTensor *tensor);

enum {
    SLICEWRIGHT_BAD_ARGUMENT = 1, /* a name, type, shape or value is not one that the model takes */
    SLICEWRIGHT_BAD_INDEX = 2,    /* an input's values index past the end of a tensor */
    SLICEWRIGHT_BAD_BUNDLE = 3,   /* missing, damaged, too new, or not for this machine */
    SLICEWRIGHT_DEVICE_FAILED = 4,
    SLICEWRIGHT_ORT_FAILED = 5,
    SLICEWRIGHT_OUT_OF_MEMORY = 6,
    SLICEWRIGHT_SYSTEM_FAILED = 7
};

/* Why this thread's last failed call failed. The text lasts until its next call. */
const char *slicewright_error(void);
int slicewright_error_code(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
