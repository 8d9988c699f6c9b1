// A stand-in for libcuda.so.1. It has the real functions' signatures, and forwards each call over a socket to the
// model in driver.py. Like the real driver, it prints through C's own streams, is deaf to signals, and does not
// survive a fork.
#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

typedef uint64_t u64;  // also stands for handles and device addresses
enum { NOT_INITIALIZED = 3, NOT_FOUND = 500, JIT_ERROR_LOG = 5, JIT_ERROR_LOG_SIZE = 6, MAX_PARAMETER_BYTES = 32764 };

typedef struct { char name[32]; u64 thread, size, numbers[10]; } Request;
typedef struct { u64 status, first, second, size, out_size, err_size; } Reply;
typedef struct { const void *in; size_t in_size; void *out; size_t out_size; } Data;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int server = -1;
static pid_t owner;

static void transfer(void *data, size_t size, int sending) {
    while (size) {
        ssize_t done = sending ? send(server, data, size, MSG_NOSIGNAL) : recv(server, data, size, 0);
        if (done < 0 && errno == EINTR) continue;
        if (done <= 0) { fputs("stand-in driver: the model has gone\n", stderr); _exit(70); }
        data = (char *)data + done, size -= done;
    }
}

static void print(size_t size, FILE *stream) {
    char *text = malloc(size + 1);
    transfer(text, size, 0);
    fwrite(text, 1, size, stream);
    free(text);
}

static Reply ask(const char *name, Request request, Data data) {
    if (owner && owner != getpid()) return (Reply){NOT_INITIALIZED};
    pthread_mutex_lock(&lock);
    if (!owner) {
        struct sockaddr_un address = {AF_UNIX, SOCKET_PATH};
        owner = getpid();
        server = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
        connect(server, (struct sockaddr *)&address, sizeof address);
    }
    Reply reply;
    strncpy(request.name, name, sizeof request.name - 1);
    request.thread = (u64)pthread_self(), request.size = data.in_size;
    transfer(&request, sizeof request, 1);
    transfer((void *)data.in, data.in_size, 1);
    transfer(&reply, sizeof reply, 0);
    char *received = malloc(reply.size + 1);
    transfer(received, reply.size, 0);
    if (data.out) memcpy(data.out, received, reply.size < data.out_size ? reply.size : data.out_size);
    free(received);
    print(reply.out_size, stdout);
    print(reply.err_size, stderr);
    pthread_mutex_unlock(&lock);
    return reply;
}

#define ASK_WITH(data, ...) ask(__func__, (Request){.numbers = {__VA_ARGS__}}, data)
#define ASK(...) ASK_WITH((Data){0}, __VA_ARGS__)
#define DO(...) { return ASK(__VA_ARGS__).status; }
#define GET(result, ...) { Reply r = ASK(__VA_ARGS__); if (!r.status && result) *result = r.first; return r.status; }

static int cuInit(unsigned flags) DO(flags)
static int cuDriverGetVersion(int *version) GET(version)
static int cuDeviceGetCount(int *count) GET(count)
static int cuDeviceGet(int *device, int ordinal) GET(device, ordinal)
static int cuDeviceGetAttribute(int *value, int which, int device) GET(value, which, device)
static int cuDeviceTotalMem(size_t *bytes, int device) GET(bytes, device)
static int cuDevicePrimaryCtxRetain(u64 *context, int device) GET(context, device)
static int cuCtxPushCurrent(u64 context) DO(context)
static int cuCtxPopCurrent(u64 *context) GET(context)
static int cuCtxSetCurrent(u64 context) DO(context)
static int cuCtxGetCurrent(u64 *context) GET(context)
static int cuCtxSynchronize(void) DO()
static int cuMemAlloc(u64 *address, size_t size) GET(address, size)
static int cuMemFree(u64 address) DO(address)
static int cuMemsetD32Async(u64 address, unsigned value, size_t count, u64 stream) DO(address, value, count, stream)
static int cuPointerGetAttribute(int *value, int which, u64 address) GET(value, which, address)
static int cuModuleUnload(u64 module) DO(module)
static int cuFuncGetAttribute(int *value, int which, u64 function) GET(value, which, function)
static int cuFuncSetAttribute(u64 function, int which, int value) DO(function, which, value)
static int cuStreamCreate(u64 *stream, unsigned flags) GET(stream, flags)
static int cuStreamSynchronize(u64 stream) DO(stream)
static int cuStreamQuery(u64 stream) DO(stream)
static int cuEventCreate(u64 *event, unsigned flags) GET(event, flags)
static int cuEventRecord(u64 event, u64 stream) DO(event, stream)
static int cuEventQuery(u64 event) DO(event)

static int cuDeviceGetName(char *name, int length, int device) {
    return ASK_WITH(((Data){.out = name, .out_size = length}), device).status;
}

static int cuMemGetInfo(size_t *available, size_t *total) {
    Reply reply = ASK();
    *available = reply.first, *total = reply.second;
    return reply.status;
}

static int cuMemcpyHtoD(u64 address, const void *host, size_t size) {
    return ASK_WITH(((Data){host, size}), address).status;
}

static int cuMemcpyDtoH(void *host, u64 address, size_t size) {
    return ASK_WITH(((Data){.out = host, .out_size = size}), address, size).status;
}

static int cuModuleLoadDataEx(u64 *module, const char *image, unsigned count, int *options, void **values) {
    Data data = {image, strlen(image)};
    for (unsigned i = 0; i < count; i++) {
        if (options[i] == JIT_ERROR_LOG) data.out = values[i];
        if (options[i] == JIT_ERROR_LOG_SIZE) data.out_size = (size_t)values[i];
    }
    Reply reply = ASK_WITH(data);
    *module = reply.first;
    return reply.status;
}

static int cuModuleGetFunction(u64 *function, u64 module, const char *name) {
    Reply reply = ASK_WITH(((Data){name, strlen(name)}), module);
    *function = reply.first;
    return reply.status;
}

static int cuModuleGetGlobal(u64 *address, size_t *size, u64 module, const char *name) {
    Reply reply = ASK_WITH(((Data){name, strlen(name)}), module);
    *address = reply.first, *size = reply.second;
    return reply.status;
}

// The kernel's image, and not the caller, says how many bytes to take from each pointer.
static int cuLaunchKernel(u64 function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                          unsigned shared, u64 stream, void **parameters, void **extra) {
    uint16_t sizes[4096];
    char bytes[MAX_PARAMETER_BYTES];
    size_t end = 0;
    Reply layout = ask("parameterSizes", (Request){.numbers = {function}}, (Data){.out = sizes, sizeof sizes});
    for (u64 i = 0; parameters && i < layout.size / sizeof *sizes; end += sizes[i++])
        memcpy(bytes + end, parameters[i], sizes[i]);
    return ASK_WITH(((Data){bytes, end}), function, gx, gy, gz, bx, by, bz, shared, stream, extra != NULL).status;
}

static int cuLaunchCooperativeKernel(u64 function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                                     unsigned bz, unsigned shared, u64 stream, void **parameters) {
    int status = ask("admitTogether", (Request){.numbers = {(u64)gx * gy * gz * bx * by * bz}}, (Data){0}).status;
    return status ? status : cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared, stream, parameters, NULL);
}

typedef struct { int id, padding; unsigned value[16]; } LaunchAttribute;
typedef struct { unsigned grid[3], block[3], shared; u64 stream; LaunchAttribute *attributes; unsigned count; } Config;
enum { COOPERATIVE = 2, CLUSTER_DIMENSION = 4 };

static int cuLaunchKernelEx(const Config *config, u64 function, void **parameters, void **extra) {
    const unsigned *g = config->grid, *b = config->block;
    for (const LaunchAttribute *each = config->attributes; each < config->attributes + config->count; each++) {
        const unsigned *v = each->value;
        int status = each->id == CLUSTER_DIMENSION ? ask("admitClusters", (Request){.numbers = {function, v[0], v[1], v[2]}}, (Data){0}).status
                     : each->id != COOPERATIVE     ? 1
                     : v[0] ? ask("admitTogether", (Request){.numbers = {(u64)g[0] * g[1] * g[2] * b[0] * b[1] * b[2]}}, (Data){0}).status : 0;
        if (status) return status;
    }
    return cuLaunchKernel(function, g[0], g[1], g[2], b[0], b[1], b[2], config->shared, config->stream, parameters, extra);
}

static int cuTensorMapEncodeTiled(void *map, int type, unsigned rank, u64 address, const u64 *extents, const u64 *strides,
                                  const unsigned *box, const unsigned *steps, int interleave, int swizzle, int promotion,
                                  int fill) {
    u64 axes[5][4] = {{0}};
    if (rank < 1 || rank > 5 || !strides) return 1;
    for (unsigned i = 0; i < rank; i++)
        axes[i][0] = extents[i], axes[i][1] = i ? strides[i - 1] : 0, axes[i][2] = box[i], axes[i][3] = steps[i];
    return ASK_WITH(((Data){axes, rank * sizeof *axes, map, 128}), type, address, interleave, swizzle, fill).status;
}

// The model reads these structures through cuda-bindings, whose layouts are those of cuda.h.
enum { ARRAY_BYTES = 40, COPY_BYTES = 200, RESOURCE_BYTES = 144, TEXTURE_BYTES = 104 };
#define MAKE(result, data) { Reply r = ASK_WITH(data, 0); *result = r.first; return r.status; }

static int cuArray3DCreate(u64 *array, const void *wanted) MAKE(array, ((Data){wanted, ARRAY_BYTES}))
static int cuSurfObjectCreate(u64 *handle, const void *resource) MAKE(handle, ((Data){resource, RESOURCE_BYTES}))
static int cuTexObjectCreate(u64 *handle, const void *resource, const void *how, const void *view) {
    char both[RESOURCE_BYTES + TEXTURE_BYTES];
    memcpy(both, resource, RESOURCE_BYTES), memcpy(both + RESOURCE_BYTES, how, TEXTURE_BYTES);
    MAKE(handle, ((Data){both, sizeof both}))
}
static int cuMemcpy3D(const void *copy) { return ASK_WITH(((Data){copy, COPY_BYTES}), 0).status; }
static int cuArrayDestroy(u64 array) DO(array)
static int cuTexObjectDestroy(u64 handle) DO(handle)
static int cuSurfObjectDestroy(u64 handle) DO(handle)

// Exported, as the real driver's is, for callers that the lookup below cannot serve.
int cuEventElapsedTime(float *ms, u64 start, u64 end) {
    return ASK_WITH(((Data){.out = ms, .out_size = sizeof *ms}), start, end).status;
}

int cuGetProcAddress_v2(const char *name, void **function, int version, u64 flags, int *found);

// A name stands for the signature above only between these CUDA versions.
#define OFFER(name, since, until) {#name, name, since, until}
#define ALWAYS(name) OFFER(name, 0, 0)
static const struct { const char *name; void *function; int since, until; } offers[] = {
    {"cuGetProcAddress", cuGetProcAddress_v2, 12000, 0},
    ALWAYS(cuInit), ALWAYS(cuDriverGetVersion), ALWAYS(cuDeviceGetCount), ALWAYS(cuDeviceGet),
    ALWAYS(cuDeviceGetName), ALWAYS(cuDeviceGetAttribute), OFFER(cuDeviceTotalMem, 3020, 0),
    ALWAYS(cuDevicePrimaryCtxRetain), OFFER(cuCtxPushCurrent, 4000, 0), OFFER(cuCtxPopCurrent, 4000, 0),
    ALWAYS(cuCtxSetCurrent), ALWAYS(cuCtxGetCurrent), OFFER(cuCtxSynchronize, 0, 13000),
    OFFER(cuMemAlloc, 3020, 0), OFFER(cuMemFree, 3020, 0), OFFER(cuMemGetInfo, 3020, 0),
    OFFER(cuMemcpyHtoD, 3020, 0), OFFER(cuMemcpyDtoH, 3020, 0), ALWAYS(cuMemsetD32Async),
    ALWAYS(cuPointerGetAttribute), ALWAYS(cuModuleLoadDataEx), ALWAYS(cuModuleGetFunction), ALWAYS(cuModuleUnload),
    OFFER(cuModuleGetGlobal, 3020, 0), ALWAYS(cuLaunchCooperativeKernel),
    ALWAYS(cuLaunchKernelEx), ALWAYS(cuTensorMapEncodeTiled),
    OFFER(cuArray3DCreate, 3020, 0), OFFER(cuMemcpy3D, 3020, 0), ALWAYS(cuArrayDestroy), ALWAYS(cuTexObjectCreate),
    ALWAYS(cuTexObjectDestroy), ALWAYS(cuSurfObjectCreate), ALWAYS(cuSurfObjectDestroy),
    ALWAYS(cuFuncGetAttribute), ALWAYS(cuFuncSetAttribute), ALWAYS(cuLaunchKernel),
    ALWAYS(cuStreamCreate), ALWAYS(cuStreamSynchronize), ALWAYS(cuStreamQuery),
    ALWAYS(cuEventCreate), ALWAYS(cuEventRecord), ALWAYS(cuEventQuery), ALWAYS(cuEventElapsedTime),
};

int cuGetProcAddress_v2(const char *name, void **function, int version, u64 flags, int *found) {
    static int newest;
    if (!newest) cuDriverGetVersion(&newest);
    *function = NULL;
    for (size_t i = 0; i < sizeof offers / sizeof *offers; i++)
        if (!strcmp(name, offers[i].name) && version >= offers[i].since && version <= newest &&
            (!offers[i].until || version < offers[i].until))
            *function = offers[i].function;
    if (found) *found = *function == NULL;
    return *function ? 0 : NOT_FOUND;
}
