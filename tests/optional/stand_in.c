// A stand-in for an NVIDIA driver with the functions of CUDA 12.0, or with -DNVRTC=major for an
// NVRTC. Its kernels do nothing. The macros say what machine it pretends to be.

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define SUCCEEDS(name) \
    int name() { return 0; }
#define MAKES(name) \
    int name(void** handle) { return *handle = malloc(1), 0; }

#ifdef NVRTC

int nvrtcVersion(int* major, int* minor) { return *major = NVRTC, *minor = 0, 0; }
int nvrtcGetNumSupportedArchs(int* count) { return *count = 2, 0; }
int nvrtcGetSupportedArchs(int* all) { return all[0] = NVRTC < 13 ? 61 : 75, all[1] = 80, 0; }
int nvrtcGetCUBINSize(void* program, size_t* size) { return *size = 1, 0; }
int nvrtcGetProgramLogSize(void* program, size_t* size) { return *size = 1, 0; }
MAKES(nvrtcCreateProgram)
SUCCEEDS(nvrtcCompileProgram)
SUCCEEDS(nvrtcGetCUBIN)
SUCCEEDS(nvrtcGetProgramLog)
SUCCEEDS(nvrtcDestroyProgram)

#else

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2 };
enum { MAJOR = 75, MINOR = 76, SHARED_PER_BLOCK = 97 };
enum { SHARED = ARCHITECTURE < 70 ? 48 << 10 : 96 << 10 };

int cuDriverGetVersion(int* version) { return *version = VERSION, 0; }
int cuGetErrorString(int error, const char** text) { return *text = "refused", 0; }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDeviceGet(int* device, int number) { return *device = number, 0; }
int cuDeviceGetName(char* name) { return strcpy(name, "Stand-in"), 0; }
int cuDeviceGetUuid_v2(char* uuid) { return memset(uuid, 0, 16), 0; }
int cuDeviceGetAttribute(int* value, int what) {
    *value = what == MAJOR              ? ARCHITECTURE / 10
             : what == MINOR            ? ARCHITECTURE % 10
             : what == SHARED_PER_BLOCK ? SHARED
                                        : 1 << 20;
    return 0;
}
int cuFuncSetAttribute(void* function, int what, int bytes) {
    return bytes > SHARED ? INVALID_VALUE : 0;
}
int cuMemGetInfo_v2(size_t* available, size_t* total) { return *available = *total = 4ul << 30, 0; }
int cuMemAlloc_v2(void** memory, size_t bytes) { return *memory = calloc(bytes, 1), 0; }
int cuMemHostAlloc(void** memory, size_t bytes) { return *memory = calloc(bytes, 1), 0; }
int cuMemHostRegister_v2() { return PINS ? 0 : OUT_OF_MEMORY; }
int cuMemHostUnregister() { return PINS ? 0 : (abort(), 0); }
int cuEventElapsedTime(float* ms) { return *ms = 1, 0; }
// What leaves the device is zero.
int cuMemcpyAsync(void* to, void* from, size_t bytes) { return memset(to, 0, bytes), 0; }
int cuMemcpyDtoHAsync_v2(void* to, void* from, size_t bytes) { return memset(to, 0, bytes), 0; }
MAKES(cuCtxGetCurrent)
MAKES(cuDevicePrimaryCtxRetain)
MAKES(cuEventCreate)
MAKES(cuGraphAddKernelNode_v2)
MAKES(cuGraphCreate)
MAKES(cuGraphInstantiateWithFlags)
MAKES(cuModuleGetFunction)
MAKES(cuModuleLoadData)
MAKES(cuStreamCreate)
MAKES(cuStreamCreateWithPriority)
SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuDevicePrimaryCtxRelease_v2)
SUCCEEDS(cuEventDestroy_v2)
SUCCEEDS(cuEventQuery)
SUCCEEDS(cuEventRecord)
SUCCEEDS(cuEventSynchronize)
SUCCEEDS(cuGraphDestroy)
SUCCEEDS(cuGraphExecDestroy)
SUCCEEDS(cuGraphLaunch)
SUCCEEDS(cuInit)
SUCCEEDS(cuLaunchKernel)
SUCCEEDS(cuMemFreeHost)
SUCCEEDS(cuMemFree_v2)
SUCCEEDS(cuMemcpy2DAsync_v2)
SUCCEEDS(cuMemsetD32Async)
SUCCEEDS(cuMemsetD8Async)
SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuStreamDestroy_v2)
SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuStreamWaitEvent)

#endif
