// Correct uses of the runtime. Each case judges its own results, and none may get a finding.
#include <assert.h>
#include <cooperative_groups.h>
#include <cuda.h>
#include <pthread.h>
#include <unistd.h>

#include "cases.h"

constexpr auto UP = cudaMemcpyHostToDevice, DOWN = cudaMemcpyDeviceToHost;
template <class T> static T *allocated(int count) { T *p; OK(cudaMalloc(&p, count * sizeof(T))); return p; }
template <class T> static T fetched(const T *p) { T value; OK(cudaMemcpy(&value, p, sizeof value, DOWN)); return value; }

__global__ void count_up(int *x, int n, int from) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] = from + i;
}
template <class T> __global__ void scale(T *x, T by) { x[blockIdx.x * blockDim.x + threadIdx.x] *= by; }

CASE(copies_and_fills) {
    int *a = allocated<int>(64), *b = allocated<int>(64), host[64];
    count_up<<<2, 32>>>(a, 64, 100);
    scale<<<1, 16>>>(a + 48, 2);
    OK(cudaMemcpy(b, a, sizeof host, cudaMemcpyDeviceToDevice));
    OK(cudaMemset(b + 1, 0xff, 8));
    OK(cudaMemcpy(host, b, sizeof host, cudaMemcpyDefault));
    for (int i = 0; i < 64; i++) EXPECT(host[i] == (i == 1 || i == 2 ? -1 : (100 + i) * (i < 48 ? 1 : 2)));
    OK(cudaMemcpy(a, host, 0, UP));
    OK(cudaFree(a)); OK(cudaFree(b)); OK(cudaFree(nullptr));
}

CASE(a_copy_of_many_pieces) {
    const int n = 3 << 20;
    int *from = (int *)malloc(4 * n), *to = (int *)malloc(4 * n), *d = allocated<int>(n);
    for (int i = 0; i < n; i++) from[i] = i;
    OK(cudaMemcpy(d, from, 4 * n, UP)); OK(cudaMemcpy(to, d, 4 * n, DOWN));
    EXPECT(!memcmp(from, to, 4 * n));
    OK(cudaFree(d));
}

CASE(host_memory_that_is_used_again) {
    char *d = allocated<char>(1024);
    for (int n = 1; n < 200; n += 9) {
        char *small = (char *)calloc(n, 1);
        OK(cudaMemcpy(d, small, n, UP));
        free(small);
        char *larger = (char *)aligned_alloc(16, (n + 15) / 16 * 16);  // at the same address, and of no known size
        OK(cudaMemcpy(d, larger, (n + 15) / 16 * 16, UP));
        larger = (char *)realloc(larger, 1024);
        OK(cudaMemcpy(d, larger, 1024, UP));
        free(larger);
    }
    OK(cudaFree(d));
}

CASE(a_file_goes_through_one_half_of_a_buffer_while_the_other_is_copied) {
    const int n = 150000, file = fileno(tmpfile());  // so the halves share a page
    char *pinned, *d = allocated<char>(2 * n);
    cudaStream_t streams[2];
    OK(cudaMallocHost(&pinned, 2 * n)); OK(cudaMemset(d, 7, 2 * n));
    for (int i = 0; i < 2; i++) {
        OK(cudaStreamCreate(streams + i));
        OK(cudaMemcpyAsync(pinned + i * n, d + i * n, n, DOWN, streams[i]));
    }
    for (int i = 0; i < 2; i++) {
        OK(cudaStreamSynchronize(streams[i]));
        EXPECT(write(file, pinned + i * n, n) == n);
    }
    for (int i = 0; i < 2; i++) {
        EXPECT(pread(file, pinned + i * n, n, i * n) == n);
        OK(cudaMemcpyAsync(d + i * n, pinned + i * n, n, UP, streams[i]));
        EXPECT(pinned[i * n] == 7);
    }
    OK(cudaFree(d)); OK(cudaFreeHost(pinned));
}

__global__ void add_row(char *base, size_t pitch) { ((int *)(base + threadIdx.y * pitch))[threadIdx.x] += threadIdx.y; }

CASE(pitched) {
    int *d, in[3][5], out[3][7];
    size_t pitch;
    for (int i = 0; i < 21; i++) out[i / 7][i % 7] = -1, in[i % 15 / 5][i % 5] = 10 * (i % 15);
    OK(cudaMallocPitch(&d, &pitch, 20, 3));
    OK(cudaMemcpy2D(d, pitch, in, 20, 20, 3, UP));
    add_row<<<1, dim3(5, 3)>>>((char *)d, pitch);
    OK(cudaMemset2D(d + 4, pitch, 0, 4, 3));
    OK(cudaMemcpy2D(out, 28, d, pitch, 20, 3, DOWN));
    for (int y = 0; y < 3; y++)
        for (int x = 0; x < 7; x++) EXPECT(out[y][x] == (x > 4 ? -1 : x == 4 ? 0 : in[y][x] + y));
    OK(cudaFree(d));
}

CASE(three_dimensions) {
    char in[2][2][2] = {1, 2, 3, 4, 5, 6, 7, 8}, out[4][3][5];
    cudaPitchedPtr d;
    OK(cudaMalloc3D(&d, make_cudaExtent(5, 3, 4)));
    OK(cudaMemset3D(d, 9, make_cudaExtent(5, 3, 4)));
    cudaMemcpy3DParms up = {}, down = {};
    up.srcPtr = make_cudaPitchedPtr(in, 2, 2, 2), up.dstPtr = d, up.dstPos = {3, 1, 2}, up.extent = {2, 2, 2}, up.kind = UP;
    down.srcPtr = d, down.dstPtr = make_cudaPitchedPtr(out, 5, 5, 3), down.extent = {5, 3, 4}, down.kind = DOWN;
    OK(cudaMemcpy3D(&up)); OK(cudaMemcpy3DAsync(&down));
    for (int i = 0; i < 60; i++) {
        int z = i / 15, y = i / 5 % 3, x = i % 5;
        EXPECT(out[z][y][x] == (z >= 2 && y >= 1 && x >= 3 ? in[z - 2][y - 1][x - 3] : 9));
    }
    OK(cudaFree(d.ptr));
}

__constant__ int weights[4] = {1, 2, 3, 4};
__device__ int total = 5, *total_at = &total;
__managed__ int seen = 7;
__global__ void weigh(const int *more) { atomicAdd(total_at, weights[threadIdx.x] + more[0] + seen); }
__global__ void note() { seen = total; }

CASE(symbols) {
    int value = 10, *address;
    size_t size;
    OK(cudaMemcpyToSymbol(weights, &value, 4, 4));
    OK(cudaGetSymbolAddress((void **)&address, weights)); OK(cudaGetSymbolSize(&size, weights));
    seen += 1;
    weigh<<<1, 4>>>(address);
    note<<<1, 1>>>();
    OK(cudaMemcpyFromSymbol(&value, total, 4));
    EXPECT(size == 16 && value == 5 + 18 + 4 + 32 && seen == value);
    OK(cudaDeviceReset());
    OK(cudaMemcpyFromSymbol(&value, total, 4));
    EXPECT(value == 5);
}

struct Node { Node *next; int *values; char tag; };
struct View { int n; int *to; Node *list; };
__global__ void walk(View view) {
    for (Node *at = view.list; at; at = at->next) *view.to += at->values[view.n];
}

CASE(pointers_in_memory) {
    Node *list = nullptr, *node;
    for (int i = 1; i <= 3; i++, list = node) {
        OK(cudaMallocManaged(&node, sizeof *node));
        OK(cudaMalloc(&node->values, 16));
        node->next = list;
        count_up<<<1, 4>>>(node->values, 4, 10 * i);
    }
    int *sum = allocated<int>(1);
    OK(cudaMemset(sum, 0, 4));
    walk<<<1, 1>>>({2, sum, list});
    EXPECT(fetched(sum) == 66);
    OK(cudaDeviceReset());
}

CASE(host_memory_of_each_kind) {
    int *managed, *pinned, *mapped, own[8] = {};
    OK(cudaMallocManaged(&managed, 32)); OK(cudaHostAlloc(&pinned, 32, cudaHostAllocMapped));
    OK(cudaHostRegister(own, sizeof own, cudaHostRegisterMapped));
    OK(cudaMemPrefetchAsync(managed, 32, {cudaMemLocationTypeDevice, 0}, 0));
    int *all[] = {managed, pinned, own};
    for (int *each : all) {
        each[3] = 21;
        OK(cudaHostGetDevicePointer(&mapped, each, 0));
        scale<<<1, 8>>>(mapped, 2);
        OK(cudaStreamSynchronize(0));
        EXPECT(each[3] == 42);
    }
    cudaPointerAttributes a;
    OK(cudaPointerGetAttributes(&a, managed + 1)); EXPECT(a.type == cudaMemoryTypeManaged && a.hostPointer == managed + 1);
    OK(cudaPointerGetAttributes(&a, pinned)); EXPECT(a.type == cudaMemoryTypeHost);
    OK(cudaHostUnregister(own)); OK(cudaFreeHost(pinned)); OK(cudaFree(managed));
    OK(cudaPointerGetAttributes(&a, own)); EXPECT(a.type == cudaMemoryTypeUnregistered);
}

static void on_host(void *x) { *(int *)x += 1000; }
static void on_stream(cudaStream_t, cudaError_t status, void *x) { *(int *)x += 2000 + status; }

CASE(a_pipeline_of_streams) {
    int *d = allocated<int>(64), *h;
    cudaStream_t streams[2];
    OK(cudaMallocHost(&h, 256));
    for (int i = 0; i < 64; i++) h[i] = i;
    for (int s = 0; s < 2; s++) {
        OK(cudaStreamCreate(&streams[s]));
        OK(cudaMemcpyAsync(d + 32 * s, h + 32 * s, 128, UP, streams[s]));
        scale<<<1, 32, 0, streams[s]>>>(d + 32 * s, s + 2);
        OK(cudaMemcpyAsync(h + 32 * s, d + 32 * s, 128, DOWN, streams[s]));
    }
    OK(cudaLaunchHostFunc(streams[0], on_host, h)); OK(cudaStreamAddCallback(streams[0], on_stream, h, 0));
    OK(cudaStreamSynchronize(streams[0]));
    EXPECT(h[0] == 3000 && h[31] == 62);  // the other stream's half is on the same page
    scale<<<2, 32>>>(d, 2);  // the default stream waits for both
    EXPECT(fetched(d + 63) == 378 && h[63] == 189);
    OK(cudaStreamDestroy(streams[0])); OK(cudaStreamDestroy(streams[1])); OK(cudaFree(d)); OK(cudaFreeHost(h));
}

__global__ void every_other(int *x, int phase) { x[2 * threadIdx.x + phase] = phase, atomicAdd(&total, 1); }

CASE(events_and_interleaved_streams) {
    cudaStream_t a, b;
    cudaEvent_t start, ready;
    int *d, last;
    float ms = -1;
    OK(cudaStreamCreateWithFlags(&a, cudaStreamNonBlocking)); OK(cudaStreamCreateWithPriority(&b, cudaStreamNonBlocking, -1));
    OK(cudaEventCreate(&start)); OK(cudaEventCreate(&ready));
    OK(cudaMallocAsync(&d, 256, a));
    OK(cudaEventRecord(start, a)); OK(cudaStreamWaitEvent(b, start));
    every_other<<<1, 32, 0, a>>>(d, 0);
    every_other<<<1, 32, 0, b>>>(d, 1);
    OK(cudaEventRecord(ready, b)); OK(cudaStreamWaitEvent(a, ready));
    scale<<<1, 64, 0, a>>>(d, 5);
    OK(cudaMemcpyAsync(&last, d + 63, 4, DOWN, a));
    OK(cudaFreeAsync(d, a));
    OK(cudaEventSynchronize(ready)); OK(cudaEventElapsedTime(&ms, start, ready));
    EXPECT(last == 5 && ms > 0);
}

__global__ void __launch_bounds__(128) staged(int *out) {
    __shared__ int fixed[256];
    extern __shared__ int dynamic[];
    fixed[threadIdx.x] = 1, dynamic[12000 + threadIdx.x] = 2;
    __syncthreads();
    if (!threadIdx.x) *out = fixed[5] + dynamic[12005];
}

CASE(properties_and_attributes) {
    cudaDeviceProp p;
    cudaFuncAttributes f;
    int value, grid, *d = allocated<int>(1);
    OK(cudaGetDeviceProperties(&p, 0));
    EXPECT(p.major == 9 && p.minor == 0 && p.warpSize == 32 && p.maxThreadsDim[2] == 64 && p.maxGridSize[1] == 65535);
    EXPECT(p.sharedMemPerBlock == 49152 && p.sharedMemPerBlockOptin == 232448 && strstr(p.name, "simulator"));
    OK(cudaDeviceGetAttribute(&value, cudaDevAttrMaxThreadsPerMultiProcessor, 0)); EXPECT(value == 2048);
    OK(cudaDeviceGetAttribute(&value, cudaDevAttrMaxBlockDimZ, 0)); EXPECT(value == 64);
    OK(cudaDeviceGetAttribute(&value, cudaDevAttrMultiProcessorCount, 0)); EXPECT(value == p.multiProcessorCount);
    OK(cudaFuncGetAttributes(&f, staged));
    EXPECT(f.sharedSizeBytes == 1024 && f.maxThreadsPerBlock == 128 && f.numRegs > 2 && f.ptxVersion == 90);
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&value, count_up, 256, 0)); EXPECT(value == 8);
    OK(cudaOccupancyMaxPotentialBlockSize(&grid, &value, count_up)); EXPECT(value == 1024 && grid == 2 * p.multiProcessorCount);
    staged<<<1, 32, 60000>>>(d);
    EXPECT(cudaGetLastError() == cudaErrorInvalidValue);
    OK(cudaFuncSetAttribute(staged, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000));
    staged<<<1, 32, 60000>>>(d);
    EXPECT(fetched(d) == 3);
    OK(cudaFree(d));
}

static void *last_error_of_a_thread(void *) { return (void *)(size_t)cudaGetLastError(); }

CASE(errors_that_are_checked) {
    void *p = &p, *theirs;
    pthread_t thread;
    EXPECT(cudaMalloc(&p, 1ul << 40) == cudaErrorMemoryAllocation && !p);
    pthread_create(&thread, nullptr, last_error_of_a_thread, nullptr), pthread_join(thread, &theirs);
    EXPECT(!theirs && cudaPeekAtLastError() == cudaErrorMemoryAllocation);
    EXPECT(cudaGetLastError() == cudaErrorMemoryAllocation && cudaGetLastError() == cudaSuccess);
    count_up<<<1, 1025>>>(nullptr, 0, 0);
    OK(cudaDeviceSynchronize());
    cudaError_t error = cudaGetLastError();
    EXPECT(!strcmp(cudaGetErrorName(error), "cudaErrorInvalidConfiguration"));
    EXPECT(!strcmp(cudaGetErrorString(error), "invalid configuration argument"));
}

__global__ void rotate(int *x) {
    cooperative_groups::grid_group grid = cooperative_groups::this_grid();
    int next = x[(grid.thread_rank() + 32) % grid.size()];
    grid.sync();
    x[grid.thread_rank()] = next;
}

CASE(cooperative_launches) {
    int *d = allocated<int>(128);
    void *arguments[] = {&d};
    count_up<<<1, 128>>>(d, 128, 0);
    OK(cudaLaunchCooperativeKernel((void *)rotate, 4, 32, arguments));
    cudaLaunchAttribute together = {cudaLaunchAttributeCooperative};
    together.val.cooperative = 1;
    cudaLaunchConfig_t configuration = {4, 32, 0, nullptr, &together, 1};
    OK(cudaLaunchKernelEx(&configuration, rotate, d));
    EXPECT(fetched(d) == 64);
    EXPECT(cudaLaunchCooperativeKernel((void *)rotate, 100000, 32, arguments) == cudaErrorCooperativeLaunchTooLarge);
    cudaGetLastError();
    OK(cudaFree(d));
}

__device__ void read_the_neighbour(int *out) {
    __shared__ int mine;
    cooperative_groups::cluster_group cluster = cooperative_groups::this_cluster();
    mine = blockIdx.x;
    cluster.sync();
    out[blockIdx.x] = *cluster.map_shared_rank(&mine, (cluster.block_rank() + 1) % cluster.num_blocks());
    cluster.sync();
}
__global__ void __cluster_dims__(2) in_pairs(int *out) { read_the_neighbour(out); }
__global__ void in_clusters(int *out) { read_the_neighbour(out); }

CASE(clusters) {
    int *d = allocated<int>(16), most;
    in_pairs<<<4, 1>>>(d);
    EXPECT(fetched(d + 3) == 2);
    in_pairs<<<3, 1>>>(d);
    EXPECT(cudaGetLastError() == cudaErrorInvalidClusterSize);
    cudaLaunchAttribute size = {cudaLaunchAttributeClusterDimension};
    size.val.clusterDim = {16, 1, 1};
    cudaLaunchConfig_t configuration = {16, 1, 0, nullptr, &size, 1};
    OK(cudaOccupancyMaxPotentialClusterSize(&most, in_clusters, &configuration));
    EXPECT(most == 8 && cudaLaunchKernelEx(&configuration, in_clusters, d) == cudaErrorInvalidClusterSize);
    cudaGetLastError();
    OK(cudaFuncSetAttribute(in_clusters, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    OK(cudaLaunchKernelEx(&configuration, in_clusters, d));
    EXPECT(fetched(d + 7) == 8 && fetched(d + 15) == 0);
    OK(cudaFree(d));
}

__global__ void store_a_box(const __grid_constant__ CUtensorMap map) {
    __shared__ alignas(128) int box[2][4];
    for (int i = 0; i < 8; i++) box[i / 4][i % 4] = i + 1;
    unsigned from = __cvta_generic_to_shared(box);
    asm volatile("fence.proxy.async;" ::: "memory");
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {4, 1}], [%1];" ::"l"(&map), "r"(from) : "memory");
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
}

CASE(tensor_maps) {
    int *d = allocated<int>(32), h[4][8];
    decltype(&cuTensorMapEncodeTiled) encode;
    OK(cudaMemset(d, 0, sizeof h));
    OK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void **)&encode, 12000, cudaEnableDefault));
    CUtensorMap map;
    cuuint64_t extents[] = {8, 4}, pitch = 32;
    cuuint32_t box[] = {4, 2}, steps[] = {1, 1};
    EXPECT(!encode(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, d, extents, &pitch, box, steps, {}, {}, {}, {}));
    const char *meaning;
    EXPECT(!cuGetErrorString(CUDA_ERROR_INVALID_VALUE, &meaning) && !strcmp(meaning, "invalid argument"));
    store_a_box<<<1, 1>>>(map);
    OK(cudaMemcpy(h, d, sizeof h, DOWN));
    for (int i = 0; i < 32; i++) EXPECT(h[i / 8][i % 8] == (i % 8 >= 4 && i / 8 % 3 ? i / 16 * 4 + i % 8 - 3 : 0));
    OK(cudaFree(d));
}

__global__ void sample(float *out, cudaTextureObject_t line, cudaTextureObject_t rows, cudaTextureObject_t image) {
    out[0] = tex1Dfetch<int>(line, 3), out[1] = tex1Dfetch<int>(line, 4), out[2] = tex2D<int>(rows, 9, 1);
    out[3] = tex2D<float>(image, 0.5f, 0.5f), out[4] = tex2D<float>(image, 1.25f, 0.75f);
}

CASE(textures) {
    int *numbers = allocated<int>(256);
    float *out = allocated<float>(5), texels[2][2] = {{1, 2}, {4, 9}}, h[5];
    count_up<<<1, 256>>>(numbers, 256, 10);
    cudaArray_t array;
    cudaChannelFormatDesc ints = cudaCreateChannelDesc<int>(), floats = cudaCreateChannelDesc<float>();
    OK(cudaMallocArray(&array, &floats, 2, 2));
    OK(cudaMemcpy2DToArray(array, 0, 0, texels, 8, 8, 2, UP));
    cudaResourceDesc resources[3] = {{cudaResourceTypeLinear}, {cudaResourceTypePitch2D}, {cudaResourceTypeArray}};
    resources[0].res.linear = {numbers, ints, 16}, resources[1].res.pitch2D = {numbers, ints, 3, 2, 512};
    resources[2].res.array.array = array;
    cudaTextureDesc how[3] = {};
    how[2].filterMode = cudaFilterModeLinear, how[2].normalizedCoords = 1;  // and it wraps
    cudaTextureObject_t t[3];
    for (int i = 0; i < 3; i++) OK(cudaCreateTextureObject(&t[i], &resources[i], &how[i], nullptr));
    sample<<<1, 1>>>(out, t[0], t[1], t[2]);
    OK(cudaMemcpy(h, out, sizeof h, DOWN));
    EXPECT(h[0] == 13 && h[1] == 0 && h[2] == 140 && h[3] == 4 && h[4] == 4);
    for (auto each : t) OK(cudaDestroyTextureObject(each));
    OK(cudaFreeArray(array)); OK(cudaFree(numbers)); OK(cudaFree(out));
}

__global__ void paint(cudaSurfaceObject_t s) { surf3Dwrite<short>(-surf3Dread<short>(s, 2, 1, 0), s, 0, 1, 1); }

CASE(surfaces) {
    short in[8] = {1, 2, 3, 4, 5, 6, 7, 8}, out[2];
    cudaChannelFormatDesc format = cudaCreateChannelDesc<short>();
    cudaResourceDesc resource = {cudaResourceTypeArray};
    OK(cudaMalloc3DArray(&resource.res.array.array, &format, {2, 2, 2}, cudaArraySurfaceLoadStore));
    cudaMemcpy3DParms up = {}, down = {};
    up.srcPtr = {in, 4, 2, 2}, up.dstArray = down.srcArray = resource.res.array.array, up.extent = {2, 2, 2}, up.kind = UP;
    down.srcPos = {0, 1, 1}, down.dstPtr = {out, 4, 2, 1}, down.extent = {2, 1, 1}, down.kind = DOWN;
    cudaSurfaceObject_t surface;
    OK(cudaMemcpy3D(&up)); OK(cudaCreateSurfaceObject(&surface, &resource));
    paint<<<1, 1>>>(surface);
    OK(cudaMemcpy3D(&down));
    EXPECT(out[0] == -4 && out[1] == 8);
    OK(cudaDestroySurfaceObject(surface)); OK(cudaFreeArray(up.dstArray));
}

struct Shape { __device__ virtual int area() = 0; __device__ virtual ~Shape() {} };
struct Square : Shape { int side; __device__ Square(int side) : side(side) {} __device__ int area() { return side * side; } };
__device__ int negated(int x) { return -x; }
__device__ int (*operation)(int) = negated;
__global__ void make(Shape **shapes) { shapes[threadIdx.x] = new Square(threadIdx.x + 1); }
__global__ void use(Shape **shapes, int *out, int (*f)(int)) { out[threadIdx.x] = f(shapes[threadIdx.x]->area()); }
__global__ void drop(Shape **shapes) { delete shapes[threadIdx.x]; }

CASE(objects_that_outlast_their_kernel) {
    Shape **shapes = allocated<Shape *>(4);
    int *out = allocated<int>(4), (*f)(int);
    OK(cudaMemcpyFromSymbol(&f, operation, sizeof f));
    make<<<1, 4>>>(shapes);
    use<<<1, 4>>>(shapes, out, f);
    drop<<<1, 4>>>(shapes);
    EXPECT(fetched(out + 3) == -16);
    OK(cudaDeviceReset());
}

CASE(a_timing_loop) {
    int inputs[] = {1, 1, 5, 5, 1};
    for (int input : inputs) {
        int *d = allocated<int>(1);
        OK(cudaMemcpy(d, &input, 4, UP));
        scale<<<1, 1>>>(d, 3);
        EXPECT(fetched(d) == 3 * input);
        OK(cudaMemset(d, 0, 4)); OK(cudaFree(d));
    }
}

CASE(a_timing_loop_over_many_launches) {
    int *d = allocated<int>(8);
    OK(cudaMemset(d, 0, 32));
    for (int i = 0; i < 16; i++) scale<<<1, 1>>>(d + i % 8, 3);
    EXPECT(fetched(d + 7) == 0);
    OK(cudaFree(d));
}

struct Padded { char tag; double value; };
__global__ void tag(Padded *x) { x[threadIdx.x].tag = 'a', x[threadIdx.x].value = 2; }

CASE(padding_that_nothing_writes) {
    Padded *d = allocated<Padded>(4), h[4];
    tag<<<1, 4>>>(d);
    OK(cudaMemcpy(h, d, sizeof h, DOWN));
    EXPECT(h[3].tag == 'a' && h[3].value == 2);
    OK(cudaFree(d));
}

__global__ void greet(int lines) { for (int i = 0; i < lines; i++) printf("device %d %60s\n", threadIdx.x, ""); }

CASE(printing) {
    greet<<<1, 2>>>(1);
    puts("host");
    OK(cudaDeviceSynchronize());
    greet<<<1, 32>>>(40);  // more than a pipe holds
    OK(cudaDeviceSynchronize());
}

CASE(a_captured_graph) {
    int *x = allocated<int>(64), *pinned, by = 2;
    cudaStream_t first, second;
    cudaEvent_t forked, joined;
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    cudaStreamCaptureStatus status;
    size_t nodes;
    cudaMallocHost(&pinned, 256), cudaStreamCreate(&first), cudaStreamCreate(&second);
    cudaEventCreate(&forked), cudaEventCreate(&joined);
    for (int i = 0; i < 64; i++) pinned[i] = i;
    OK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    OK(cudaMemcpyAsync(x, pinned, 256, UP, first));
    cudaEventRecord(forked, first), cudaStreamWaitEvent(second, forked);
    scale<<<1, 32, 0, first>>>(x, by);
    by = 3;  // each launch has the value that it was captured with
    scale<<<1, 32, 0, second>>>(x + 32, by);
    OK(cudaMemsetAsync(x + 63, 0, 4, second));
    EXPECT(!cudaStreamIsCapturing(second, &status) && status == cudaStreamCaptureStatusActive);
    cudaEventRecord(joined, second), cudaStreamWaitEvent(first, joined);
    OK(cudaMemcpyAsync(pinned, x, 256, DOWN, first));
    OK(cudaStreamEndCapture(first, &graph));
    EXPECT(!cudaStreamIsCapturing(second, &status) && status == cudaStreamCaptureStatusNone);
    EXPECT(!cudaGraphGetNodes(graph, nullptr, &nodes) && nodes == 5 && pinned[1] == 1);
    OK(cudaGraphInstantiate(&exec, graph, nullptr, nullptr, 0));
    OK(cudaGraphDestroy(graph));
    OK(cudaGraphLaunch(exec, first));
    OK(cudaGraphLaunch(exec, second));  // after the first, whatever the stream
    OK(cudaStreamSynchronize(second));
    EXPECT(pinned[1] == 4 && pinned[40] == 360 && pinned[63] == 0);
    OK(cudaGraphExecDestroy(exec));
    cudaFree(x), cudaFreeHost(pinned);
}

CASE(a_graph_of_nodes) {
    int *x = allocated<int>(64), host[64], n = 32, from = 10, by = 5;
    cudaGraph_t graph, child;
    cudaGraphNode_t cleared, counted, inner, scaled, both, copied;
    cudaGraphExec_t exec;
    cudaGraphCreate(&graph, 0), cudaGraphCreate(&child, 0);
    cudaMemsetParams clearing = {x + 32, 0, 0xffffffff, 4, 32, 1};
    void *counting[] = {&x, &n, &from}, *scaling[] = {&x, &by};
    cudaKernelNodeParams kernel = {(void *)count_up, 1, 32, 0, counting};
    OK(cudaGraphAddMemsetNode(&cleared, graph, nullptr, 0, &clearing));
    OK(cudaGraphAddKernelNode(&counted, graph, nullptr, 0, &kernel));
    kernel.func = (void *)scale<int>, kernel.kernelParams = scaling;
    OK(cudaGraphAddKernelNode(&inner, child, nullptr, 0, &kernel));
    OK(cudaGraphAddChildGraphNode(&scaled, graph, &counted, 1, child));
    cudaGraphNode_t ends[] = {cleared, scaled};
    OK(cudaGraphAddEmptyNode(&both, graph, ends, 2));
    OK(cudaGraphAddMemcpyNode1D(&copied, graph, &both, 1, host, x, 128, DOWN));
    cudaMemcpy3DParms rest = {};
    rest.srcPtr = {x + 32, 128, 128, 1}, rest.dstPtr = {host + 32, 128, 128, 1}, rest.extent = {128, 1, 1}, rest.kind = DOWN;
    OK(cudaGraphAddMemcpyNode(&copied, graph, &both, 1, &rest));
    OK(cudaGraphInstantiate(&exec, graph));
    OK(cudaGraphLaunch(exec, 0));
    OK(cudaDeviceSynchronize());
    EXPECT(host[0] == 50 && host[31] == 205 && host[32] == -1 && host[63] == -1);
    cudaFree(x);
}

int main(int, char **argv) { return run_case(argv[1]); }
