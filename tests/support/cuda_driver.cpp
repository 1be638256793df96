// A stand-in for libcuda.so.1, compiled against the toolkit's cuda.h. It is strict where the driver is: calls need
// a current context and live handles, code must suit the device, and queued work only happens when it is waited
// for. Kernels are host builds of their CUDA source, found as $STAND_IN_KERNELS/SYMBOL.
//
// Settings are read from the environment at each call: STAND_IN_CAPABILITY, _MEMORY, _SHARED, _INIT, _FAULT, _DELAY_US.
#define __CUDA_API_VERSION_INTERNAL  // every version of each function, under its exported name
#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

using Work = std::function<CUresult()>;
struct CUfunc_st { int (*run)(unsigned, unsigned, unsigned, void**); int parameters, pointers; unsigned shared = 48 << 10; };
struct CUmod_st { std::string image; std::list<CUfunc_st> functions; };
struct CUstream_st { std::vector<Work> queued; };
struct CUevent_st { bool reached = false; std::chrono::steady_clock::time_point time; CUstream stream; };
struct CUgraph_st { std::vector<Work> nodes; };
struct CUgraphExec_st { std::vector<Work> nodes; };

static std::mutex mutex;
static std::set<const void*> handles;
static std::map<size_t, size_t> device_memory, pinned_memory;  // size by address
static std::map<std::string, long> counts;
static size_t used;
static thread_local int contexts;

static long setting(const char* name, long otherwise) {
  const char* text = getenv((std::string("STAND_IN_") + name).c_str());
  return text ? atol(text) : otherwise;
}

static bool holds(const std::map<size_t, size_t>& blocks, size_t address, size_t size) {
  auto block = blocks.upper_bound(address);
  return block != blocks.begin() && (--block, address + size <= block->first + block->second);
}

#define NEED(condition, error) if (!(condition)) return CUDA_ERROR_##error
#define ENTER std::lock_guard<std::mutex> lock(mutex); NEED(contexts > 0, INVALID_CONTEXT); counts[__func__]++
#define LIVE(handle) NEED(handles.count(handle), INVALID_HANDLE)

template <class T> CUresult make(T** result, T value = {}) {
  handles.insert(*result = new T(value));
  return CUDA_SUCCESS;
}

template <class T> CUresult destroy(T* handle) {
  NEED(handles.erase(handle), INVALID_HANDLE);
  delete handle;
  return CUDA_SUCCESS;
}

static void* filled(size_t size) { return memset(aligned_alloc(256, (size + 255) / 256 * 256), 0xff, size); }

static CUresult copy(void* target, const void* source, size_t size, size_t device, size_t host, CUstream stream) {
  LIVE(stream);
  NEED(holds(device_memory, device, size), INVALID_VALUE);
  counts[holds(pinned_memory, host, size) ? "pinned copies" : "pageable copies"]++;
  stream->queued.push_back([=] { return memcpy(target, source, size), CUDA_SUCCESS; });
  return CUDA_SUCCESS;
}

static CUresult add_launch(std::vector<Work>& works, const CUDA_KERNEL_NODE_PARAMS_v1* launch) {
  NEED(launch->gridDimX && launch->blockDimX && launch->blockDimX <= 1024 && !launch->extra, INVALID_VALUE);
  NEED(launch->gridDimY * launch->gridDimZ * launch->blockDimY * launch->blockDimZ == 1, INVALID_VALUE);
  NEED(launch->sharedMemBytes <= launch->func->shared, INVALID_VALUE);
  std::vector<void*> pointers;
  for (int i = 0; i < launch->func->parameters; i++) {
    void* given = launch->kernelParams[i];
    pointers.push_back(i < launch->func->pointers ? *(void**)given : (void*)long(*(int*)given));
    NEED(i >= launch->func->pointers || holds(device_memory, size_t(pointers.back()), 1), ILLEGAL_ADDRESS);
  }
  works.push_back([pointers, launch = *launch]() mutable {
    usleep(setting("DELAY_US", 0));
    int fault = launch.func->run(launch.gridDimX, launch.blockDimX, launch.sharedMemBytes, pointers.data());
    NEED(fault != 1, MISALIGNED_ADDRESS); NEED(!fault && !setting("FAULT", 0), LAUNCH_FAILED);
    return CUDA_SUCCESS;
  });
  return CUDA_SUCCESS;
}

extern "C" {
long stand_in_count(const char* name) {
  std::lock_guard<std::mutex> lock(mutex);
  counts["objects"] = handles.size() + device_memory.size() + pinned_memory.size();
  counts["device bytes"] = used;
  return counts[name];
}

CUresult cuInit(unsigned flags) { return flags ? CUDA_ERROR_INVALID_VALUE : CUresult(setting("INIT", 0)); }

CUresult cuGetErrorName(CUresult error, const char** name) {
#define NAME(known) if (error == known) return *name = #known, CUDA_SUCCESS
  NAME(CUDA_ERROR_OUT_OF_MEMORY); NAME(CUDA_ERROR_NO_DEVICE); NAME(CUDA_ERROR_INVALID_CONTEXT);
  NAME(CUDA_ERROR_INVALID_HANDLE); NAME(CUDA_ERROR_INVALID_VALUE); NAME(CUDA_ERROR_NO_BINARY_FOR_GPU);
  NAME(CUDA_ERROR_MISALIGNED_ADDRESS); NAME(CUDA_ERROR_LAUNCH_FAILED); NAME(CUDA_ERROR_NOT_READY);
  return *name = nullptr, CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int* count) { return *count = 1, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int index) { NEED(index == 0, INVALID_DEVICE); return *device = 0, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char* name, int size, CUdevice) { return strncpy(name, "Stand-in", size), CUDA_SUCCESS; }
CUresult cuDeviceGetPCIBusId(char* id, int size, CUdevice) { return strncpy(id, "0000:ff:00.0", size), CUDA_SUCCESS; }
CUresult cuDeviceTotalMem_v2(size_t* size, CUdevice) { return *size = setting("MEMORY", 1L << 32), CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) *value = setting("CAPABILITY", 80) / 10;
  else if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) *value = setting("CAPABILITY", 80) % 10;
  else if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *value = 108;
  else return CUDA_ERROR_INVALID_VALUE;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return *context = CUcontext(&mutex), CUDA_SUCCESS; }
CUresult cuCtxPushCurrent_v2(CUcontext context) { NEED(context == CUcontext(&mutex), INVALID_CONTEXT); return contexts++, CUDA_SUCCESS; }
CUresult cuCtxPopCurrent_v2(CUcontext* context) { NEED(contexts, INVALID_CONTEXT); return contexts--, *context = CUcontext(&mutex), CUDA_SUCCESS; }

CUresult cuMemGetInfo_v2(size_t* free, size_t* total) {
  ENTER;
  return cuDeviceTotalMem_v2(total, 0), *free = *total > used ? *total - used : 0, CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr* address, size_t size) {
  ENTER; NEED(size, INVALID_VALUE); NEED(used + size <= size_t(setting("MEMORY", 1L << 32)), OUT_OF_MEMORY);
  used += device_memory[*address = CUdeviceptr(filled(size))] = size;
  return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  ENTER; NEED(device_memory.count(address), INVALID_VALUE);
  return used -= device_memory[address], device_memory.erase(address), free((void*)address), CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** address, size_t size, unsigned) {
  ENTER;
  return pinned_memory[size_t(*address = filled(size))] = size, CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* address) {
  ENTER; NEED(pinned_memory.erase(size_t(address)), INVALID_VALUE);
  return free(address), CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr device, const void* host, size_t size, CUstream stream) {
  ENTER;
  return copy((void*)device, host, size, device, size_t(host), stream);
}

CUresult cuMemcpyDtoHAsync_v2(void* host, CUdeviceptr device, size_t size, CUstream stream) {
  ENTER;
  return copy(host, (void*)device, size, device, size_t(host), stream);
}

CUresult cuMemcpyAsync(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream) {
  ENTER; LIVE(stream);
  counts[holds(device_memory, target, size) && holds(device_memory, source, size) ? "device copies" : "pageable copies"]++;
  stream->queued.push_back([=] { return memcpy((void*)target, (void*)source, size), CUDA_SUCCESS; });
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  ENTER;
  const char* bytes = (const char*)image;
  long own = setting("CAPABILITY", 80);
  if (!strncmp(bytes, ELFMAG, SELFMAG)) {
    auto header = (const Elf64_Ehdr*)image;
    long built = (header->e_ident[EI_ABIVERSION] >= 8 ? header->e_flags >> 8 : header->e_flags) & 0xff;
    NEED(built / 10 == own / 10 && built <= own, NO_BINARY_FOR_GPU);
    return counts["cubins"]++, make(module, {std::string(bytes, header->e_shoff), {}});
  }
  const char* target = strstr(bytes, ".target sm_");
  NEED(target, INVALID_IMAGE); NEED(atol(target + 11) <= own, INVALID_PTX);
  return counts["ptx"]++, make(module, {bytes, {}});
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  ENTER; LIVE(module); NEED(module->image.find(name) != std::string::npos, NOT_FOUND);
  std::string symbol = name;
  void* library = dlopen((getenv("STAND_IN_KERNELS") + ("/" + symbol)).c_str(), RTLD_NOW);
  NEED(library, SHARED_OBJECT_INIT_FAILED);
  auto run = (decltype(CUfunc_st::run))dlsym(library, ("run_" + symbol).c_str());
  auto count = [&](const char* what) { return ((int (*)())dlsym(library, (what + symbol).c_str()))(); };
  module->functions.push_back({run, count("parameters_"), count("pointers_")});
  return *function = &module->functions.back(), CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  ENTER; NEED(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= setting("SHARED", 227 << 10), INVALID_VALUE);
  return function->shared = value, CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) { ENTER; return destroy(module); }

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  ENTER; NEED(flags == CU_STREAM_NON_BLOCKING, INVALID_VALUE);
  return make(stream);
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER;
  if (!stream || stream == CU_STREAM_LEGACY) return CUDA_SUCCESS;
  LIVE(stream);
  for (auto& work : std::vector<Work>(std::move(stream->queued)))
    if (CUresult error = work()) return error;
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream) { ENTER; return destroy(stream); }
CUresult cuEventCreate(CUevent* event, unsigned flags) { ENTER; NEED(flags <= CU_EVENT_BLOCKING_SYNC, INVALID_VALUE); return make(event); }
CUresult cuEventDestroy_v2(CUevent event) { ENTER; return destroy(event); }

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER; LIVE(event); LIVE(stream);
  event->reached = false, event->stream = stream;
  stream->queued.push_back([=] { return *event = {true, std::chrono::steady_clock::now(), stream}, CUDA_SUCCESS; });
  return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  { ENTER; LIVE(event); }
  return event->reached ? CUDA_SUCCESS : cuStreamSynchronize(event->stream);
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  ENTER; LIVE(start); LIVE(end); NEED(start->reached && end->reached, NOT_READY);
  return *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count(), CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void** parameters, void** extra) {
  ENTER; LIVE(stream);
  CUDA_KERNEL_NODE_PARAMS_v1 launch = {function, gx, gy, gz, bx, by, bz, shared, parameters, extra};
  return add_launch(stream->queued, &launch);
}

CUresult cuGraphCreate(CUgraph* graph, unsigned flags) { ENTER; NEED(!flags, INVALID_VALUE); return make(graph); }

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS_v1* launch) {
  ENTER; LIVE(graph);
  // A node's handle is its number from 1. Kernels that are not in a chain would race on a GPU.
  NEED(graph->nodes.empty() ? !count : count == 1 && size_t(*after) == graph->nodes.size(), INVALID_VALUE);
  if (CUresult error = add_launch(graph->nodes, launch)) return error;
  return *node = CUgraphNode(graph->nodes.size()), CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* result, CUgraph graph, unsigned long long) {
  ENTER; LIVE(graph);
  return make(result, {graph->nodes});
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  ENTER; LIVE(graph); LIVE(stream);
  return stream->queued.insert(stream->queued.end(), graph->nodes.begin(), graph->nodes.end()), CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) { ENTER; return destroy(graph); }
CUresult cuGraphExecDestroy(CUgraphExec graph) { ENTER; return destroy(graph); }
}
