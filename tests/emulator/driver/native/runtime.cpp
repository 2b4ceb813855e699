// The calls into CUDA that do no work on a device. They are in C++ because CuPy makes them very often, which
// would distort its host time, or while Python shuts down. Each `pretend_f` takes the place of `f`.
#include <sys/mman.h>

#include <atomic>
#include <cstdio>
#include <cstring>

#include "memory.h"

char* const mapping = (char*)mmap(nullptr, (HOST + 1) * REGION_BYTES, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

namespace {
constexpr u64 PAGE = 4096, CAPACITY = u64(80) << 30;
constexpr int OUT_OF_MEMORY = 2, INVALID_DEVICE = 101;
thread_local int device;
std::atomic<u64> used[HOST + 1], handles{100};
}  // namespace

extern "C" {

bool dry;
u64 allocations, frees;  // since the latest capture began

// Addresses are never used twice. The page before each block holds its size.
char* allocate(int region, u64 bytes) {
    u64 size = (bytes + 2 * PAGE - 1) / PAGE * PAGE;
    if (bytes > CAPACITY || used[region] + size > REGION_BYTES) return nullptr;
    char* block = mapping + region * REGION_BYTES + used[region].fetch_add(size);
    *(u64*)block = size;
    return block + PAGE;
}

int succeed() { return 0; }

int new_handle(u64* handle) { return *handle = ++handles, 0; }

int unimplemented(const char* name) {
    if (!dry) fprintf(stderr, "the pretend driver has no %s\n", name);
    return !dry;
}

int pretend_cudaMalloc(char** address, u64 bytes) {
    allocations++;
    if (!(*address = allocate(device, bytes))) return OUT_OF_MEMORY;
    if (!dry && bytes < (64 << 20)) memset(*address, 0xff, bytes);  // NaN in every float type
    return 0;
}

int pretend_cudaHostAlloc(char** address, u64 bytes) { return (*address = allocate(HOST, bytes)) ? 0 : OUT_OF_MEMORY; }

int pretend_cudaFree(char* address) {
    frees += address != nullptr;
    if (address) madvise(address - PAGE, *(u64*)(address - PAGE), MADV_DONTNEED);
    return 0;
}

int pretend_cudaFreeHost(char* address) { return pretend_cudaFree(address); }

int pretend_cudaMemGetInfo(u64* free, u64* total) { return *free = *total = CAPACITY, 0; }

struct PointerAttributes {
    int type, device;
    void *on_device, *on_host;
};

int pretend_cudaPointerGetAttributes(PointerAttributes* attributes, char* address) {
    int region = (address - mapping) / REGION_BYTES;
    if (!is_mapped(address)) *attributes = {0, -2, nullptr, address};
    else if (region == HOST) *attributes = {1, 0, address, address};
    else *attributes = {2, region, address, nullptr};
    return 0;
}

int pretend_cudaGetDeviceCount(int* count) { return *count = DEVICES, 0; }
int pretend_cudaGetDevice(int* id) { return *id = device, 0; }
int pretend_cuCtxGetDevice(int* id) { return *id = device, 0; }
int pretend_cuCtxGetCurrent(u64* context) { return *context = 1 + device, 0; }
int pretend_cudaSetDevice(int id) { return id < 0 || id >= DEVICES ? INVALID_DEVICE : (device = id, 0); }

// cudaStreamIsCapturing reads this stream's status as active.
u64 capturing_stream = -1;
int pretend_cudaStreamIsCapturing(u64 stream, int* status) { return *status = stream == capturing_stream, 0; }

}  // extern "C"
