/* Execution providers: finds one, built in or a plugin, and gives it its options. targets/providers.py picks devices
   alike. Unless the options say otherwise, a provider is asked for full float32, as verification expects. */
#include <dlfcn.h>

#include "ort_api.h"

#define MOST_OPTIONS 64 /* from the record, as in targets/platform_file.py */

typedef struct {
    const char *keys[MOST_OPTIONS + 2], *values[MOST_OPTIONS + 2];
    size_t count;
} Options;

static const Json *settings_of(const Program *program, const char *provider) {
    return sw_json_get(sw_json_get(program->record, "providers"), provider);
}

static bool is_built_in(const char *provider) {
    for (int i = 0; i < ORT.provider_count; i++)
        if (!strcmp(ORT.providers[i], provider)) return true;
    return false;
}

static const char *wanted_device(const Program *program, const char *provider) {
    const char *wanted = sw_text_of(sw_json_get(settings_of(program, provider), "options"), "device_type");
    return wanted ? wanted : strcmp(provider, OPENVINO_PROVIDER) ? NULL : "CPU";
}

/* Among the plugins' devices: the one that is `wanted`, or with NULL an NPU before a GPU before a CPU. */
static void *find_device(const char *provider, const char *wanted) {
    static const char *const hardware[] = {"CPU", "GPU", "NPU"};
    void **devices, *best = NULL;
    size_t count;
    int best_type = -1;
    if (!ORT.GetEpDevices || !sw_ort_ok(ORT.GetEpDevices(ORT.environment, &devices, &count))) return NULL;
    for (size_t i = 0; i < count; i++) {
        int type = ORT.HardwareDevice_Type(ORT.EpDevice_Device(devices[i]));
        if (strcmp(ORT.EpDevice_EpName(devices[i]), provider) || type <= best_type || type > 2) continue;
        const char *name = ORT.GetKeyValue(ORT.EpDevice_EpMetadata(devices[i]), "ov_device");
        if (!wanted || !strcmp(wanted, hardware[type]) || (name && !strcmp(wanted, name)))
            best = devices[i], best_type = type;
    }
    return best;
}

bool sw_open_provider(const Program *program, const char *provider) {
    if (is_built_in(provider)) return true;
    Message found = {""};
    const char *path = secure_getenv("SLICEWRIGHT_ONNXRUNTIME_PLUGIN"), *wanted = wanted_device(program, provider);
    if (!path || !*path) path = sw_text_of(settings_of(program, provider), "plugin");
    if (!path && sw_hooks.find_library) sw_hooks.find_library(provider, &found);
    if (!path) path = found.text;
    pthread_mutex_lock(&sw_loading);
    bool opened = find_device(provider, NULL);
    if (!opened && (!*path || !ORT.GetEpDevices))
        sw_fail(
            SLICEWRIGHT_ORT_FAILED,
            "This ONNX Runtime has no %s. Install a build that has it, or its plugin, which needs ONNX Runtime 1.%d "
            "and can be named in $SLICEWRIGHT_ONNXRUNTIME_PLUGIN.",
            provider, ORT_PLUGINS_VERSION);
    else if (!opened)
        opened = sw_ort_ok(ORT.RegisterExecutionProviderLibrary(ORT.environment, provider, path));
    if (opened && !find_device(provider, wanted))
        opened =
            sw_fail(SLICEWRIGHT_ORT_FAILED, "The plugin for %s finds no %s.", provider, wanted ? wanted : "device");
    pthread_mutex_unlock(&sw_loading);
    return opened;
}

static void set_default(Options *options, const char *key, const char *value) {
    for (size_t i = 0; i < options->count; i++)
        if (!strcmp(options->keys[i], key)) return;
    options->keys[options->count] = key, options->values[options->count++] = value;
}

/* NVIDIA's two providers each take their options in an object of their own. */
#define APPEND_THROUGH_OBJECT(Name)                                                                                    \
    do {                                                                                                               \
        void *object;                                                                                                  \
        if (!sw_ort_ok(ORT.Create##Name##ProviderOptions(&object))) return false;                                      \
        bool added = sw_ort_ok(ORT.Update##Name##ProviderOptions(object, given->keys, given->values, given->count)) && \
                     sw_ort_ok(ORT.SessionOptionsAppendExecutionProvider_##Name##_V2(session_options, object));        \
        ORT.Release##Name##ProviderOptions(object);                                                                    \
        return added;                                                                                                  \
    } while (0)

/* Most are added by name. The older ones each have a function that takes a device's number, and no options. */
static bool append_built_in(void *session_options, const char *provider, Options *given) {
    if (!strcmp(provider, "CUDAExecutionProvider")) APPEND_THROUGH_OBJECT(CUDA);
    if (!strcmp(provider, "TensorrtExecutionProvider")) APPEND_THROUGH_OBJECT(TensorRT);
    Message symbol = {""};
    const char *suffix = strstr(provider, "ExecutionProvider");
    sw_append(&symbol, "OrtSessionOptionsAppendExecutionProvider_%.*s", suffix ? (int)(suffix - provider) : 0,
              provider);
    Status (*append)(void *, intptr_t) = dlsym(ORT.library, symbol.text);
    return sw_ort_ok(ORT.SessionOptionsAppendExecutionProvider(session_options, provider, given->keys, given->values,
                                                               given->count)) ||
           (append && !given->count && sw_ort_ok(append(session_options, 0)));
}

bool sw_append_provider(void *session_options, const Program *program, const Processor *processor) {
    const char *provider = processor->provider, *wanted = wanted_device(program, provider);
    bool is_plugin = !is_built_in(provider);
    Options options = {.count = 0};
    JSON_EACH (option, sw_json_get(settings_of(program, provider), "options")) {
        if (!option->key || !sw_json_text(option) || options.count == MOST_OPTIONS) return sw_bad_record(program);
        if (!is_plugin || strcmp(option->key, "device_type")) set_default(&options, option->key, option->text);
    }
    Message config = {""};
    if (!strcmp(provider, "CUDAExecutionProvider")) set_default(&options, "use_tf32", "0");
    if (!strcmp(provider, OPENVINO_PROVIDER)) {
        /* It would take bfloat16 or float16 where the device has them, and pin a thread to every core. */
        sw_append(
            &config,
            "{\"GPU\": {\"INFERENCE_PRECISION_HINT\": \"f32\"}, \"CPU\": {\"INFERENCE_PRECISION_HINT\": \"f32\", "
            "\"INFERENCE_NUM_THREADS\": \"%d\", \"ENABLE_CPU_PINNING\": \"NO\", \"ENABLE_HYPER_THREADING\": \"YES\"}}",
            processor->threads);
        set_default(&options, "load_config", config.text);
        if (!is_plugin) set_default(&options, "device_type", wanted);
    }
    if (!is_plugin) return append_built_in(session_options, provider, &options);
    void *device = find_device(provider, wanted);
    return sw_ort_ok(ORT.SessionOptionsAppendExecutionProvider_V2(session_options, ORT.environment, &device, 1,
                                                                  options.keys, options.values, options.count));
}
