/* ONNX Runtime's C library, at REAL, changed to claim CUDA's provider. It prints what that is given, and runs on the
 * CPU. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    void **(*get_api)(unsigned);
    const char *(*version)(void);
} Base;

static Base *real, base;
static void *table[317];

static void *list_providers(const char ***names, int *count) {
    static const char *providers[] = {"CUDAExecutionProvider", "CPUExecutionProvider"};
    *names = providers, *count = 2;
    return NULL;
}

static void *succeed(void) { return NULL; }

static void *update(void *object, const char **keys, const char **values, size_t count) {
    for (size_t i = 0; i < count; i++) printf("%s=%s\n", keys[i], values[i]);
    return NULL;
}

static void *append(void) { return puts("appended"), NULL; }

/* The places are those of onnxruntime_c_api.h. */
static void **get_api(unsigned version) {
    memcpy(table, real->get_api(version), sizeof table);
    table[125] = list_providers;
    table[130] = succeed; /* a config entry would forbid the CPU */
    table[204] = append, table[205] = succeed, table[206] = update, table[208] = succeed;
    return table;
}

Base *OrtGetApiBase(void) {
    real = ((Base * (*)(void)) dlsym(dlopen(REAL, RTLD_NOW), "OrtGetApiBase"))();
    base = (Base){get_api, real->version};
    return &base;
}
