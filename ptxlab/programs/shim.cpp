// Stands in for the CUDA runtime inside a program. It knows nothing of what the calls mean: it sends each one to
// ptxlab (`wire.py` is the other end), does what it is told to the program's memory, and returns the answer.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>
#include <unwind.h>

typedef uint64_t u64;

namespace {

enum { ARGUMENTS = 12, FRAMES = 64, STAGE_BYTES = 4 << 20 };
enum Order : u64 { RETURN, READ, WRITE, MAP, UNMAP, PROTECT, MEASURE, PRINT };
struct Trace { u64 count, frames[FRAMES]; };
struct Request { char name[64]; u64 thread, arguments[ARGUMENTS]; Trace trace; };
struct Command { Order order; u64 a, b, c, d; };
struct Configuration { dim3 grid, block; size_t shared; void *stream; Trace trace; };

int server, shared_file;
char *stage;
pid_t owner;
pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
thread_local Configuration configurations[8];  // a launch's arguments may launch
thread_local unsigned depth;
thread_local const Trace *chevrons;  // where the launch under way was written
char signal_stack[1 << 16];

void transfer(void *data, size_t size, bool sending) {
    while (size) {
        ssize_t done = sending ? send(server, data, size, MSG_NOSIGNAL) : recv(server, data, size, 0);
        if (done < 0 && errno == EINTR) continue;
        if (done <= 0) _exit(70);
        data = (char *)data + done, size -= done;
    }
}

_Unwind_Reason_Code add_frame(_Unwind_Context *context, void *to) {
    Trace &trace = *(Trace *)to;
    int is_exact;
    u64 address = _Unwind_GetIPInfo(context, &is_exact);
    trace.frames[trace.count++] = address - !is_exact;
    return trace.count < FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

// The sizes of the host's allocations, for copies to be held to. A slot is one word, so threads need no lock: the part
// of an address that its index does not imply, above a size. An allocation that loses its slot just goes unchecked.
enum { SIZE_BITS = 36 };
u64 sizes[1 << 16];

u64 *slot_of(u64 address) { return sizes + (uint16_t)(address >> 4 ^ address >> 20); }

u64 size_at(u64 address) {
    u64 slot = __atomic_load_n(slot_of(address), __ATOMIC_RELAXED);
    return address % 16 == 0 && slot >> SIZE_BITS == address >> 20 ? slot % (1ull << SIZE_BITS) : 0;
}

void *remember(void *data, u64 size) {
    u64 address = (u64)data;
    if (address && address % 16 == 0 && !(address >> 48) && !(size >> SIZE_BITS))
        __atomic_store_n(slot_of(address), address >> 20 << SIZE_BITS | size, __ATOMIC_RELAXED);
    return data;
}

void *forget(void *data) { return size_at((u64)data) ? remember(data, 0) : data; }

// Of the C library or a sanitizer. Null while `dlsym` itself allocates, which it can do without.
template <class F> F *original(F *&found, const char *name) {
    static thread_local volatile bool is_looking;
    if (!found && !is_looking) is_looking = true, found = (F *)dlsym(RTLD_NEXT, name), is_looking = false;
    return found;
}

// Bytes go through system calls, which answer a bad address with an error and not with a crash.
u64 obey(const Command &c) {
    void *at = (void *)c.a;
    switch (c.order) {
    case READ: return pwrite(shared_file, at, c.b, 0) == (ssize_t)c.b;
    case WRITE: return pread(shared_file, at, c.b, 0) == (ssize_t)c.b;
    case MAP: return mmap(at, c.b, PROT_READ | PROT_WRITE, MAP_SHARED, shared_file, c.c) == at;
    case UNMAP: return !munmap(at, c.b);
    case PROTECT: return !mprotect(at, c.b, c.c);
    case MEASURE: return size_at(c.a);
    default: return fwrite(stage, 1, c.b, stdout) == c.b && !fflush(stdout);
    }
}

}  // namespace

extern "C" u64 ptxlab_call(const char *name, const u64 *arguments) {
    if (getpid() != owner) return cudaErrorInitializationError;  // CUDA does not survive a fork
    int saved = errno;
    Request request = {};
    strncpy(request.name, name, sizeof request.name - 1);
    request.thread = (u64)pthread_self();
    memcpy(request.arguments, arguments, sizeof request.arguments);
    if (chevrons && strstr(name, "LaunchKernel")) request.trace = *chevrons, chevrons = nullptr;
    else _Unwind_Backtrace(add_frame, &request.trace);
    pthread_mutex_lock(&lock);
    transfer(&request, sizeof request, true);
    Command command;
    while (transfer(&command, sizeof command, false), command.order != RETURN) {
        u64 done = obey(command);
        transfer(&done, sizeof done, true);
    }
    pthread_mutex_unlock(&lock);
    if (command.b) ((void (*)(u64, u64, u64))command.b)(command.c, 0, command.d);  // a stream's callback
    errno = saved;
    return command.a;
}

// `new` and the standard containers come here too.
#define ALLOCATOR(name, parameters, arguments, size)                           \
    extern "C" __attribute__((weak)) void *name parameters noexcept {          \
        static decltype(name) *next;                                           \
        return original(next, #name) ? remember(next arguments, size) : nullptr; \
    }
ALLOCATOR(malloc, (size_t size), (size), size)
ALLOCATOR(calloc, (size_t count, size_t size), (count, size), count * size)
ALLOCATOR(realloc, (void *data, size_t size), (forget(data), size), size)

extern "C" __attribute__((weak)) void free(void *data) noexcept {
    static decltype(free) *next;
    if (original(next, "free")) next(forget(data));
}

#define FORWARD(...) (cudaError_t) ptxlab_call(__func__, Arguments{{__VA_ARGS__}}.values)
struct Arguments { u64 values[ARGUMENTS]; };

static void on_fault(int number, siginfo_t *info, void *) {
    if (getpid() == owner && ptxlab_call("fault", Arguments{{(u64)number, (u64)info->si_addr}}.values)) return;
    signal(number, SIG_DFL);
    raise(number);
}

__attribute__((constructor(101))) static void connect_to_ptxlab() {
    const char *files = getenv("PTXLAB_PROGRAM_FILES");
    if (!files || sscanf(files, "%d %d", &server, &shared_file) != 2) {
        fputs("this program was built for ptxlab's simulator, and runs only under ptxlab\n", stderr);
        _exit(70);
    }
    unsetenv("PTXLAB_PROGRAM_FILES");
    fcntl(server, F_SETFD, FD_CLOEXEC), fcntl(shared_file, F_SETFD, FD_CLOEXEC);
    stage = (char *)mmap(nullptr, STAGE_BYTES, PROT_READ, MAP_SHARED, shared_file, 0);
    owner = getpid();
    setvbuf(stdout, nullptr, _IOLBF, 0);  // as on a terminal, so that a crash loses no line
    stack_t stack = {signal_stack, 0, sizeof signal_stack};
    sigaltstack(&stack, nullptr);
    struct sigaction action = {};
    action.sa_sigaction = on_fault, action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &action, nullptr), sigaction(SIGBUS, &action, nullptr), sigaction(SIGFPE, &action, nullptr);
}

// Calls that take only words get a generated stub (`shim.py`). These pass structs by value, or need no answer.
extern "C" {

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
    Configuration &pushed = configurations[depth++ % 8] = {grid, block, shared, stream, {}};
    _Unwind_Backtrace(add_frame, &pushed.trace);
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void **stream) {
    if (!depth) return cudaErrorMissingConfiguration;
    const Configuration &popped = configurations[--depth % 8];
    *grid = popped.grid, *block = popped.block, *shared = popped.shared, *stream = popped.stream;
    chevrons = &popped.trace;
    return cudaSuccess;
}

cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w, cudaChannelFormatKind kind) {
    return {x, y, z, w, kind};
}

cudaError_t cudaMalloc3D(cudaPitchedPtr *out, cudaExtent e) { return FORWARD((u64)out, e.width, e.height, e.depth); }

cudaError_t cudaMalloc3DArray(cudaArray_t *out, const cudaChannelFormatDesc *format, cudaExtent e, unsigned flags) {
    return FORWARD((u64)out, (u64)format, e.width, e.height, e.depth, flags);
}

#define MEMSET_3D(name, ...)                                                                         \
    cudaError_t name(cudaPitchedPtr p, int value, cudaExtent e, ##__VA_ARGS__) {                     \
        return FORWARD((u64)p.ptr, p.pitch, p.ysize, (u64)value, e.width, e.height, e.depth, (u64)stream); \
    }
static const cudaStream_t stream = nullptr;
MEMSET_3D(cudaMemset3D)
MEMSET_3D(cudaMemset3D_ptds)
MEMSET_3D(cudaMemset3DAsync, cudaStream_t stream)
MEMSET_3D(cudaMemset3DAsync_ptsz, cudaStream_t stream)
}
