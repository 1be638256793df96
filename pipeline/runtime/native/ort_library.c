/* Opens ONNX Runtime's C library, and makes sessions that share its threads and its working memory. */
#include <dlfcn.h>
#include <signal.h>

#include "cores.h"
#include "ort_api.h"

enum { FATAL_ONLY = 4 }; /* failures arrive as statuses, so the log would only repeat them */
enum { ARENA_ALLOCATOR = 1, DEFAULT_MEMORY = 0 };

struct Ort sw_ort_api;

/* The shared pool. Its threads start when a session first needs them. */
static struct {
    int32_t threads, asked, started;
    cpu_set_t cores;
    int forks;
    bool has_arena;
    struct Worker {
        void (*work)(void *), *argument;
        pthread_t thread;
    } workers[CPU_SETSIZE];
} shared;

/* ONNX Runtime otherwise reports to its makers. This runs before the program can have threads that read the variables.
 */
__attribute__((constructor)) static void turn_off_telemetry(void) { setenv("ORT_DISABLE_TELEMETRY", "1", 0); }

bool sw_ort_ok(Status status) {
    if (!status) return true;
    sw_fail(SLICEWRIGHT_ORT_FAILED, "%s", ORT.GetErrorMessage(status));
    ORT.ReleaseStatus(status);
    return false;
}

static void *note_thread(void *context, void (*work)(void *), void *argument) {
    (void)context;
    shared.workers[shared.asked] = (struct Worker){.work = work, .argument = argument};
    return &shared.workers[shared.asked++];
}

static void join_thread(void *handle) {
    struct Worker *worker = handle;
    if (worker - shared.workers < shared.started && shared.forks == sw_forks) pthread_join(worker->thread, NULL);
}

static void *serve(void *handle) {
    struct Worker *worker = handle;
    worker->work(worker->argument);
    return NULL;
}

static bool find_functions(void *library) {
    const struct {
        void *const *(*GetApi)(uint32_t version);
        const char *(*GetVersionString)(void);
    } *(*base)(void) = dlsym(library, "OrtGetApiBase");
    /* The version is asked first, because GetApi prints its refusal. */
    const char *version = base ? base()->GetVersionString() : "";
    int64_t major = sw_read_number(&version), minor = *version++ == '.' ? sw_read_number(&version) : -1;
    void *const *table = major > 1 || minor >= ORT_API_VERSION ? base()->GetApi(ORT_API_VERSION) : NULL;
    if (!table)
        return sw_fail(SLICEWRIGHT_ORT_FAILED, "The library is not ONNX Runtime 1.%d or later.", ORT_API_VERSION);
#define FIND(place, result, name, ...) ORT.name = table[place];
    ORT_FUNCTIONS(FIND)
    if ((major > 1 || minor >= ORT_PLUGINS_VERSION) && (table = base()->GetApi(ORT_PLUGINS_VERSION))) {
        ORT_PLUGIN_FUNCTIONS(FIND)
    }
    return true;
}

static bool make_environment(const Processor *first) {
    shared.cores = first->threads > 1 ? sw_cores_of(first) : sw_allowed_cores();
    shared.threads = first->threads > 1 ? MIN(first->threads, CPU_SETSIZE) : sw_thread_count(CPU_COUNT(&shared.cores));
    shared.forks = sw_forks;
    void *threading;
    if (!sw_ort_ok(ORT.GetAvailableProviders(&ORT.providers, &ORT.provider_count)) ||
        !sw_ort_ok(ORT.CreateCpuMemoryInfo(ARENA_ALLOCATOR, DEFAULT_MEMORY, &ORT.host_memory)) ||
        !sw_ort_ok(ORT.GetAllocatorWithDefaultOptions(&ORT.allocator)) ||
        !sw_ort_ok(ORT.CreateThreadingOptions(&threading)))
        return false;
    bool made = sw_ort_ok(ORT.SetGlobalIntraOpNumThreads(threading, shared.threads)) &&
                sw_ort_ok(ORT.SetGlobalInterOpNumThreads(threading, 1)) &&
                sw_ort_ok(ORT.SetGlobalSpinControl(threading, 0)) &&
                sw_ort_ok(ORT.SetGlobalCustomCreateThreadFn(threading, note_thread)) &&
                sw_ort_ok(ORT.SetGlobalCustomJoinThreadFn(threading, join_thread)) &&
                sw_ort_ok(ORT.CreateEnvWithGlobalThreadPools(FATAL_ONLY, "slicewright", threading, &ORT.environment));
    ORT.ReleaseThreadingOptions(threading);
    /* A program that uses ONNX Runtime itself may have made the environment, and its arena, already. */
    shared.has_arena = made && sw_ort_ok(ORT.CreateAndRegisterAllocator(ORT.environment, ORT.host_memory, NULL));
    return made;
}

bool sw_open_ort(const Program *program, const Processor *processor) {
    if (!__atomic_load_n(&ORT.library, __ATOMIC_ACQUIRE)) {
        void *library =
            sw_open_library(&sw_ort, program->source->options.onnxruntime, "SLICEWRIGHT_ONNXRUNTIME", "libonnxruntime.so.1");
        if (!library)
            return sw_fail(SLICEWRIGHT_ORT_FAILED,
                           "ONNX Runtime is missing (%s). Install it, as with `pip install onnxruntime`, or name its C "
                           "library in $SLICEWRIGHT_ONNXRUNTIME.",
                           dlerror());
        pthread_mutex_lock(&sw_loading);
        bool opened = ORT.library || (find_functions(library) && make_environment(processor));
        if (opened && !ORT.library) __atomic_store_n(&ORT.library, library, __ATOMIC_RELEASE);
        pthread_mutex_unlock(&sw_loading);
        if (!opened) return false;
    }
    return sw_open_provider(program, processor->provider ? processor->provider : CPU_PROVIDER);
}

bool sw_can_share_threads(const Processor *processor) {
    cpu_set_t cores = sw_cores_of(processor);
    return shared.forks == sw_forks && shared.asked && processor->threads == shared.threads &&
           CPU_EQUAL(&cores, &shared.cores);
}

static bool configure(void *options, const char *key, const char *value) {
    return sw_ort_ok(ORT.AddSessionConfigEntry(options, key, value));
}

static bool choose_threads(void *options, const Processor *processor, Threads threads) {
    if (threads != SHARED_THREADS)
        return sw_ort_ok(ORT.SetIntraOpNumThreads(options, threads == ONE_THREAD ? 1 : processor->threads)) &&
               configure(options, "session.force_spinning_stop", "1") &&
               /* A new session's threads spin all the same, by default for tens of milliseconds. */
               configure(options, "session.intra_op.spin_duration_us", "1000");
    for (struct Worker *worker; shared.started < shared.asked; shared.started++)
        if (worker = &shared.workers[shared.started], pthread_create(&worker->thread, NULL, serve, worker))
            return sw_fail(SLICEWRIGHT_SYSTEM_FAILED, "The system refused to start %d threads.", shared.threads);
    return sw_ort_ok(ORT.DisablePerSessionThreads(options));
}

static bool choose_provider(void *options, const Program *program, const Processor *processor) {
    if (!processor->provider || !strcmp(processor->provider, CPU_PROVIDER)) return true;
    return configure(options, "session.disable_cpu_ep_fallback", "1") &&
           sw_append_provider(options, program, processor);
}

static bool give_weights(void *options, const Program *program, const Mapping *weights) {
    const char *name = sw_text_of(program->record, "weights"), *data = weights ? weights->data : NULL;
    JSON_EACH(bytes, sw_json_get(program->record, "weight_bytes"))
        if (sw_json_size(bytes) > INT32_MAX) /* so large a tensor is taken only from a file */
            return configure(options, "session.model_external_initializers_file_folder_path", program->source->folder);
    return !weights ||
           sw_ort_ok(ORT.AddExternalInitializersFromFilesInMemory(options, &name, &data, &weights->size, 1));
}

void *sw_new_ort_session(const Program *program, const Processor *processor, Threads threads, const void *model,
                         size_t size, const Mapping *weights) {
    void *options, *session = NULL;
    if (!sw_ort_ok(ORT.CreateSessionOptions(&options))) return NULL;
    sigset_t all, before; /* signals belong to the application's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    /* In a forked child, the shared arena's lock may belong to a thread that is gone. */
    bool shares_arena = shared.has_arena && shared.forks == sw_forks;
    if (sw_ort_ok(ORT.SetSessionLogSeverityLevel(options, FATAL_ONLY)) && choose_threads(options, processor, threads) &&
        configure(options, "session.use_env_allocators", shares_arena ? "1" : "0") &&
        choose_provider(options, program, processor) && give_weights(options, program, weights))
        sw_ort_ok(ORT.CreateSessionFromArray(ORT.environment, model, size, options, &session));
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    ORT.ReleaseSessionOptions(options);
    return session;
}
