/* One contender of `timed.c`: ONNX Runtime with its default options. PATH is an ONNX file. */
#include "ort_api.h"
#include "timed.h"

/* Its functions that Slicewright does not call, by their places in its table. */
enum { CREATE_ENV = 3, CREATE_SESSION = 7, SESSION_GET_OUTPUT_NAME = 37 };
#define CALL(place, ...) check(((Status(*)())table[place])(__VA_ARGS__))

const struct {
    void *const *(*GetApi)(uint32_t version);
} *OrtGetApiBase(void);

struct Ort ORT;
static void *session;
static OrtValue *input;
static const char *output_name;

static void check(Status status) {
    if (status) fprintf(stderr, "%s\n", ORT.GetErrorMessage(status)), exit(1);
}

void load(const char *path, int threads, float *data, const int64_t *shape) {
    void *const *table = OrtGetApiBase()->GetApi(ORT_API_VERSION), *options;
#define FIND(place, result, name, ...) ORT.name = table[place];
    ORT_FUNCTIONS(FIND)
    CALL(CREATE_ENV, 3, "peer", &ORT.environment);
    check(ORT.CreateSessionOptions(&options));
    check(ORT.SetIntraOpNumThreads(options, threads));
    CALL(CREATE_SESSION, ORT.environment, path, options, &session);
    check(ORT.GetAllocatorWithDefaultOptions(&ORT.allocator));
    CALL(SESSION_GET_OUTPUT_NAME, session, (size_t)0, ORT.allocator, &output_name);
    check(ORT.CreateCpuMemoryInfo(1, 0, &ORT.host_memory));
    size_t bytes = shape[0] * shape[1] * shape[2] * shape[3] * sizeof *data;
    check(ORT.CreateTensorWithDataAsOrtValue(ORT.host_memory, data, bytes, shape, 4, SLICEWRIGHT_FLOAT32, &input));
}

float infer(void) {
    OrtValue *output = NULL;
    void *data;
    check(ORT.Run(session, NULL, &(const char *){"input"}, &input, 1, &output_name, 1, &output));
    check(ORT.GetTensorMutableData(output, &data));
    float first = *(float *)data;
    ORT.ReleaseValue(output);
    return first;
}
