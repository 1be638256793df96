/* The part of ONNX Runtime's C interface that the runtime calls. That interface is a table of functions which only
   grows, so each is known by its place there, and building needs no header of ONNX Runtime's. */
#pragma once
#include "program.h"

#define ORT_API_VERSION 18     /* of release 1.18 */
#define ORT_PLUGINS_VERSION 23 /* the first to take plugins */

typedef struct OrtStatus *Status; /* NULL for success */
typedef struct OrtValue OrtValue;
typedef void *(*CreateThread)(void *context, void (*work)(void *), void *argument);

#define ORT_FUNCTIONS(F)                                                                                              \
    F(2, const char *, GetErrorMessage, Status)                                                                       \
    F(8, Status, CreateSessionFromArray, void *, const void *, size_t, void *, void **)                               \
    F(9, Status, Run, void *, void *, const char *const *, OrtValue *const *, size_t, const char *const *, size_t,    \
      OrtValue **)                                                                                                    \
    F(10, Status, CreateSessionOptions, void **)                                                                      \
    F(22, Status, SetSessionLogSeverityLevel, void *, int)                                                            \
    F(24, Status, SetIntraOpNumThreads, void *, int)                                                                  \
    F(48, Status, CreateTensorAsOrtValue, void *, const int64_t *, size_t, int, OrtValue **)                          \
    F(49, Status, CreateTensorWithDataAsOrtValue, void *, void *, size_t, const int64_t *, size_t, int, OrtValue **)  \
    F(51, Status, GetTensorMutableData, OrtValue *, void **)                                                          \
    F(52, Status, FillStringTensor, OrtValue *, const char *const *, size_t)                                          \
    F(53, Status, GetStringTensorDataLength, OrtValue *, size_t *)                                                    \
    F(54, Status, GetStringTensorContent, OrtValue *, void *, size_t, size_t *, size_t)                               \
    F(60, Status, GetTensorElementType, void *, int32_t *)                                                            \
    F(61, Status, GetDimensionsCount, void *, size_t *)                                                               \
    F(62, Status, GetDimensions, void *, int64_t *, size_t)                                                           \
    F(65, Status, GetTensorTypeAndShape, OrtValue *, void **)                                                         \
    F(67, Status, GetValueType, OrtValue *, int *)                                                                    \
    F(69, Status, CreateCpuMemoryInfo, int, int, void **)                                                             \
    F(78, Status, GetAllocatorWithDefaultOptions, void **)                                                            \
    F(80, Status, GetValue, OrtValue *, int, void *, OrtValue **)                                                     \
    F(81, Status, GetValueCount, OrtValue *, size_t *)                                                                \
    F(82, Status, CreateValue, OrtValue *const *, size_t, int, OrtValue **)                                           \
    F(93, void, ReleaseStatus, Status)                                                                                \
    F(95, void, ReleaseSession, void *)                                                                               \
    F(96, void, ReleaseValue, OrtValue *)                                                                             \
    F(99, void, ReleaseTensorTypeAndShapeInfo, void *)                                                                \
    F(100, void, ReleaseSessionOptions, void *)                                                                       \
    F(119, Status, CreateEnvWithGlobalThreadPools, int, const char *, void *, void **)                                \
    F(120, Status, DisablePerSessionThreads, void *)                                                                  \
    F(121, Status, CreateThreadingOptions, void **)                                                                   \
    F(122, void, ReleaseThreadingOptions, void *)                                                                     \
    F(125, Status, GetAvailableProviders, char ***, int *)                                                            \
    F(130, Status, AddSessionConfigEntry, void *, const char *, const char *)                                         \
    F(144, Status, CreateAndRegisterAllocator, void *, void *, void *)                                                \
    F(147, Status, SetGlobalIntraOpNumThreads, void *, int)                                                           \
    F(148, Status, SetGlobalInterOpNumThreads, void *, int)                                                           \
    F(149, Status, SetGlobalSpinControl, void *, int)                                                                 \
    F(170, Status, SessionOptionsAppendExecutionProvider_TensorRT_V2, void *, void *)                                 \
    F(171, Status, CreateTensorRTProviderOptions, void **)                                                            \
    F(172, Status, UpdateTensorRTProviderOptions, void *, const char **, const char **, size_t)                       \
    F(174, void, ReleaseTensorRTProviderOptions, void *)                                                              \
    F(192, Status, HasValue, OrtValue *, int *)                                                                       \
    F(199, Status, SetGlobalCustomCreateThreadFn, void *, CreateThread)                                               \
    F(201, Status, SetGlobalCustomJoinThreadFn, void *, void (*)(void *))                                             \
    F(204, Status, SessionOptionsAppendExecutionProvider_CUDA_V2, void *, void *)                                     \
    F(205, Status, CreateCUDAProviderOptions, void **)                                                                \
    F(206, Status, UpdateCUDAProviderOptions, void *, const char **, const char **, size_t)                           \
    F(208, void, ReleaseCUDAProviderOptions, void *)                                                                  \
    F(216, Status, SessionOptionsAppendExecutionProvider, void *, const char *, const char **, const char **, size_t) \
    F(279, Status, AddExternalInitializersFromFilesInMemory, void *, const char **, const char **, const size_t *,    \
      size_t)

/* NULL in a library that is older than ORT_PLUGINS_VERSION. */
#define ORT_PLUGIN_FUNCTIONS(F)                                                                                       \
    F(297, const char *, GetKeyValue, void *, const char *)                                                           \
    F(301, Status, RegisterExecutionProviderLibrary, void *, const char *, const char *)                              \
    F(303, Status, GetEpDevices, void *, void ***, size_t *)                                                          \
    F(304, Status, SessionOptionsAppendExecutionProvider_V2, void *, void *, void **, size_t, const char **,          \
      const char **, size_t)                                                                                          \
    F(307, int, HardwareDevice_Type, void *)                                                                          \
    F(312, const char *, EpDevice_EpName, void *)                                                                     \
    F(314, void *, EpDevice_EpMetadata, void *)                                                                       \
    F(316, void *, EpDevice_Device, void *)

/* One for the process, filled by `sw_open_ort`. */
extern struct Ort {
#define DECLARE(place, result, name, ...) result (*name)(__VA_ARGS__);
    ORT_FUNCTIONS(DECLARE)
    ORT_PLUGIN_FUNCTIONS(DECLARE)
#undef DECLARE
    void *library, *environment, *host_memory, *allocator;
    char **providers;
    int provider_count;
} sw_ort_api;
#define ORT sw_ort_api

#define CPU_PROVIDER "CPUExecutionProvider"
#define OPENVINO_PROVIDER "OpenVINOExecutionProvider"

/* Fails unless ONNX Runtime is there and has the processor's provider. */
bool sw_open_ort(const Program *program, const Processor *processor);

/* Registers the provider's plugin if it is not built in. */
bool sw_open_provider(const Program *program, const char *provider);

/* Adds the processor's provider to a session's options, with those that the program's record gives it. */
bool sw_append_provider(void *session_options, const Program *program, const Processor *processor);

/* Whether `status` is success. If not, it is released, and its message is the error. */
bool sw_ort_ok(Status status);

/* Where a session's threads come from. */
typedef enum {
    ONE_THREAD,
    SHARED_THREADS, /* one pool for all sessions. ONNX Runtime cannot rest it between runs, so it never spins */
    OWN_THREADS     /* which spin during a run, and are a little faster for it */
} Threads;

/* Whether the shared pool suits the processor. Call this and the next with `sw_loading` held. */
bool sw_can_share_threads(const Processor *processor);

/* `weights` may be NULL. */
void *sw_new_ort_session(const Program *program, const Processor *processor, Threads threads, const void *model,
                         size_t size, const Mapping *weights);

/* A value of ONNX Runtime's. It refers to the data of a tensor of numbers, and copies anything else. */
OrtValue *sw_to_ort(const Tensor *tensor);

/* The interface makes no empty sequence, so this runs a model that does. */
OrtValue *sw_empty_sequence(const Program *program, int32_t type);

/* A new tensor, for `sw_free_tensor`. With `borrow`, numbers are not copied and last as long as `value`. */
bool sw_from_ort(OrtValue *value, Tensor *tensor, bool borrow);
