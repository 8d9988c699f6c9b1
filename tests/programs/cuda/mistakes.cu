// A comment such as `// error race: words` announces a finding on its line. A case may have no others.
#include <assert.h>

#include "cases.h"

constexpr auto UP = cudaMemcpyHostToDevice, DOWN = cudaMemcpyDeviceToHost;
float host[64], *d_x, *d_y;
cudaStream_t first, second;
__device__ float table[64];

__global__ void fill(float *x) { x[blockIdx.x * blockDim.x + threadIdx.x] = 1; }
__global__ void follow(float **x) { x[0][threadIdx.x] = 1; }
template <class F> __global__ void each(float *y, float *x, F f) { f(y, x, threadIdx.x); }
__global__ void hello() { printf("hello\n"); }

CASE(a_host_pointer_for_a_kernel) {
    fill<<<1, 64>>>(host);  // error host-pointer: `fill` is given a host pointer for `x`
    EXPECT(cudaGetLastError() == cudaSuccess && cudaDeviceSynchronize() == cudaErrorIllegalAddress);
    EXPECT(cudaMemset(d_x, 0, 4) == cudaErrorIllegalAddress);
    EXPECT(cudaGetLastError() == cudaErrorIllegalAddress && cudaGetLastError() == cudaErrorIllegalAddress);
}
CASE(a_pointer_to_the_stack_for_a_kernel) {
    float own[64];
    fill<<<1, 64>>>(own);  // error host-pointer: a host pointer for `x`
}
CASE(a_variable_of_the_device_for_a_kernel) {
    fill<<<1, 64>>>(table);  // error host-pointer: `cudaGetSymbolAddress`
}
CASE(a_shallow_copy) {
    float *inner = (float *)malloc(256);
    cudaMemcpy(d_x, &inner, 8, UP);
    follow<<<1, 64>>>((float **)d_x);  // error host-pointer: follows a host pointer that was copied
}
CASE(a_device_pointer_on_the_host) {
    printf("%f", d_x[2]);  // error device-pointer: byte 8 of `d_x` (256 bytes from line
}
CASE(a_copy_past_the_end) {
    EXPECT(cudaMemcpy(d_x, host, 260, UP) == cudaErrorInvalidValue);  // error out-of-bounds: writes 260 bytes, but there are fewer in `d_x`
    cudaMemcpy(host, d_x + 60, 32, DOWN);  // error out-of-bounds: reads 32 bytes from byte 240 of `d_x`
    cudaMemset(d_x - 1, 0, 8);  // error out-of-bounds: from byte -4 of `d_x`
    cudaMemcpyToSymbol(table, host, 256, 4);  // error out-of-bounds: `table` (256 bytes)
    cudaMemcpy2D(d_x, 16, host, 32, 32, 2, UP);  // error out-of-bounds: a pitch of 16
    cudaMemcpy(d_x, (void *)64, 8, UP);  // error out-of-bounds: the host has no 8 bytes there
    cudaMemcpy(nullptr, host, 8, UP);  // error bad-pointer: writes through a null pointer
}
CASE(a_copy_in_the_wrong_direction) {
    cudaMemcpy(d_x, host, 256, DOWN);  // error copy-direction: from the host's memory to `d_x` on the device
    cudaMemcpy(host, d_x, 256, UP);  // error copy-direction: give `cudaMemcpyDeviceToHost`
    cudaMemcpy(&d_x, host, 8, UP);  // error copy-direction: pass the pointer that `cudaMalloc` gave
    cudaMemcpyToSymbol("table", host, 4);  // error bad-pointer: no quotes
    cudaMemset(host, 0, 4);  // error host-pointer: fill that with `memset`
    cudaMemset(d_x, 1000, 4);  // warning memset-value: 1000 becomes 232
}
CASE(use_after_free) {
    cudaFree(d_x);
    cudaMemcpy(d_x, host, 4, UP);  // error use-after-free: writes `d_x`
    cudaFree(d_x);  // error use-after-free: a second time
    fill<<<1, 64>>>(d_x);  // error use-after-free: through its `x`
}
CASE(freed_managed_memory_on_the_host) {
    float *m;
    cudaMallocManaged(&m, 4), cudaFree(m);
    *m = 1;  // error use-after-free: the host code touches byte 0 of `m`
}
CASE(the_wrong_free) {
    float *pinned;
    cudaMallocHost(&pinned, 4);
    cudaFree(pinned);  // error bad-free: use `cudaFreeHost`
    cudaFree(host);  // error bad-free: CUDA did not allocate
    cudaFree(d_x + 1);  // error bad-free: byte 4 of `d_x`
    cudaFreeHost(pinned);
}
CASE(a_copy_of_what_nothing_wrote) {
    cudaMemcpy(d_y, d_x, 256, cudaMemcpyDeviceToDevice);
    cudaMemcpy(host, d_y, 256, DOWN);  // error uninitialized: nothing has written any of them
    fill<<<1, 63>>>(d_x);
    cudaMemcpy(host, d_x, 256, DOWN);  // warning uninitialized: 4 bytes of `d_x` (256 bytes from line
}
CASE(a_kernel_that_reads_what_nothing_wrote) {
    cudaMemcpy(d_x, host, 64, UP);
    each<<<1, 64>>>(d_y, d_x, [] __device__(float *y, float *x, int i) {
        y[i] = x[i] + 1;  // error uninitialized: thread 16 reads `x[16]`, which nothing has written
    });
    each<<<1, 64>>>(d_y, d_x, [] __device__(float *y, float *x, int i) {
        atomicAdd(&x[20], 1);  // error uninitialized: reads `x[20]`
    });
}
CASE(a_fault_in_a_kernel) {
    each<<<1, 64>>>(d_y, d_x, [] __device__(float *y, float *x, int i) {
        y[i + 1] = 0;  // error out-of-bounds: writes `y[64]`, but `y` has 64 elements
    });
    fill<<<1, 64>>>(host);
    EXPECT(cudaMemcpy(host, d_x, 256, DOWN) == cudaErrorIllegalAddress);
}
CASE(a_failed_assertion) {
    each<<<1, 64>>>(d_y, d_x, [] __device__(float *y, float *x, int i) {
        assert(i != 7);  // error assert: thread 7 fails an assertion: i != 7
    });
    EXPECT(cudaDeviceSynchronize() == cudaErrorAssert);
}
CASE(a_launch_that_nobody_checks) {
    fill<<<1, 2048>>>(d_x);  // error launch-error: block.x is 2048
    fill<<<0, 32>>>(d_x);  // error launch-error: grid.x is 0
    EXPECT(cudaDeviceSynchronize() == cudaSuccess);
    cudaMemcpy(host, d_x, 256, DOWN);
}
CASE(two_streams_on_one_buffer) {
    fill<<<1, 32, 0, first>>>(d_x);
    fill<<<1, 32, 0, second>>>(d_x + 31);  // error stream-race: in stream `second` writes byte 124 of `d_x`, which `fill` on line
    cudaMemcpy(host, d_x, 4, DOWN);  // error stream-race: `cudaMemcpy` in the default stream reads byte 0
}
cudaGraph_t graph;
static void begin_capture() { OK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal)); }
static void expect_no_graph() { EXPECT(cudaStreamEndCapture(first, &graph) == cudaErrorStreamCaptureInvalidated && !graph); }
static void order(cudaStream_t before, cudaStream_t after) {
    cudaEvent_t event;
    OK(cudaEventCreate(&event));
    OK(cudaEventRecord(event, before));
    OK(cudaStreamWaitEvent(after, event));
}
static void launch_captured() {
    cudaGraphExec_t exec;
    OK(cudaStreamEndCapture(first, &graph));
    OK(cudaGraphInstantiate(&exec, graph));
    OK(cudaGraphLaunch(exec, first));
}
CASE(two_branches_of_a_graph_on_one_buffer) {
    begin_capture(), order(first, second);
    fill<<<1, 32, 0, first>>>(d_x);
    fill<<<1, 32, 0, second>>>(d_x + 31);  // error stream-race: in another branch of its graph writes byte 124 of `d_x`
    order(second, first), launch_captured();
}
CASE(a_graph_that_outlives_its_memory) {
    float *gone;
    cudaMalloc(&gone, 256), begin_capture();
    cudaMemsetAsync(gone, 0, 256, first);  // error use-after-free: `cudaMemsetAsync` writes `gone`
    cudaGraphExec_t exec;
    cudaStreamEndCapture(first, &graph), cudaGraphInstantiate(&exec, graph), cudaFree(gone);
    EXPECT(cudaGraphLaunch(exec, first) != cudaSuccess);
}
CASE(a_host_that_does_not_wait_for_a_graph) {
    float *m;
    cudaMallocManaged(&m, 256), begin_capture(), order(first, second);
    fill<<<1, 64, 0, first>>>(d_x);
    fill<<<1, 64, 0, second>>>(m);
    order(second, first), launch_captured();
    EXPECT(m[5] == 1);  // error unsynchronized: byte 20 of `m`, which `fill` on line
    cudaFree(m);
}
CASE(what_spoils_a_capture) {
    float *more;
    begin_capture();
    cudaStreamSynchronize(first);  // error capture: waits for work that is only being recorded
    expect_no_graph(), begin_capture();
    cudaDeviceSynchronize();  // error capture: waits for work that is only being recorded
    expect_no_graph(), begin_capture();
    cudaMalloc(&more, 4);  // error capture: cannot be part of a graph
    expect_no_graph();
    cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal);  // error capture: cannot capture the default stream
    cudaStreamCreate(&first), begin_capture();
    cudaMemcpy(d_x, host, 4, UP);  // error capture: uses the default stream
    expect_no_graph(), begin_capture(), order(first, second);
    fill<<<1, 32, 0, second>>>(d_x);
    cudaStreamEndCapture(first, &graph);  // error capture: before stream `first` has waited for stream `second`
}
CASE(what_a_graph_cannot_hold_here) {
    begin_capture();
    cudaLaunchHostFunc(first, [](void *) {}, nullptr);  // error unsupported: capturing `cudaLaunchHostFunc`
}
CASE(an_event_recorded_too_early) {
    cudaEvent_t event;
    cudaEventCreate(&event), cudaEventRecord(event, first);
    fill<<<1, 32, 0, first>>>(d_x);
    cudaStreamWaitEvent(second, event);
    cudaMemcpyAsync(d_y, d_x, 4, cudaMemcpyDeviceToDevice, second);  // error stream-race: nothing orders the two
}
CASE(a_host_that_does_not_wait) {
    float *m, *pinned;
    cudaMallocManaged(&m, 256), cudaMallocHost(&pinned, 256);
    fill<<<1, 64>>>(m);
    EXPECT(m[5] == 1);  // error unsynchronized: byte 20 of `m`, which `fill` on line
    cudaMemcpyAsync(pinned, m, 256, DOWN);
    EXPECT(pinned[0] == 1);  // error unsynchronized: which `cudaMemcpyAsync` on line
    cudaFree(m), cudaFreeHost(pinned);
}
CASE(a_host_that_refills_a_buffer_too_soon) {
    float *other, *staged, *m;
    cudaMallocHost(&other, 256), cudaMallocHost(&staged, 256), cudaMallocManaged(&m, 256);
    cudaMemcpyAsync(d_x, staged, 256, UP, first);
    EXPECT(staged[1] == 0);
    staged[2] = 1;  // error unsynchronized: writes byte 8 of `staged`, which `cudaMemcpyAsync` on line
    each<<<1, 64>>>(d_y, m, [] __device__(float *y, float *x, int i) { y[i] = x[i]; });
    m[3] = 1;  // error unsynchronized: may still be reading
    cudaFree(m), cudaFreeHost(staged), cudaFreeHost(other);
}
CASE(a_copy_past_the_hosts_allocation) {
    float *counted = (float *)malloc(64), *made = new float[63], *shrunk = (float *)realloc(calloc(64, 4), 252);
    cudaMemcpy(counted, d_x, 256, DOWN);  // error out-of-bounds: writes 256 bytes, but the host allocated only 64
    cudaMemcpy(d_x, made, 256, UP);  // error out-of-bounds: reads 256 bytes, but the host allocated only 252
    cudaMemcpy2D(shrunk, 128, d_x, 128, 128, 2, DOWN);  // error out-of-bounds: only 252
}
CASE(printing_with_no_wait) {
    hello<<<1, 1>>>();  // warning unsynchronized: may never show what it prints
    exit(1);
}
CASE(a_leak) {
    float *lost;
    for (int i = 0; i < 3; i++) cudaMalloc(&lost, 100);  // warning leak: 3 allocations of 300 bytes
}
CASE(bad_handles) {
    cudaStreamDestroy(first);
    fill<<<1, 1, 0, first>>>(d_x);  // error bad-handle: a stream that line
    cudaEventRecord((cudaEvent_t)8);  // error bad-handle: an event that was never created
    cudaMalloc((void **)d_y, 4);  // error bad-pointer: in device memory
    EXPECT(cudaSetDevice(1) == cudaErrorInvalidDevice);  // warning bad-handle: only device 0
}
CASE(bad_textures) {
    cudaArray_t array;
    cudaTextureObject_t texture;
    cudaTextureDesc how = {};
    cudaChannelFormatDesc three = {8, 8, 8, 0}, ints = cudaCreateChannelDesc<int>();
    cudaResourceDesc resource = {cudaResourceTypeLinear};
    cudaMallocArray(&array, &three, 4, 4);  // error bad-texture: 1, 2 or 4 equal channels
    cudaMallocArray(&array, &ints, 4, 4);  // warning leak: `array` (64 bytes
    cudaMemcpy2DToArray(array, 4, 0, host, 16, 16, 1, UP);  // error out-of-bounds: 4 rows of 16 bytes
    resource.res.linear = {d_x, ints, 260};
    cudaCreateTextureObject(&texture, &resource, &how, nullptr);  // error out-of-bounds: 260 bytes from byte 0 of `d_x`
    resource.res.linear.sizeInBytes = 256, how.filterMode = cudaFilterModeLinear;
    cudaCreateTextureObject(&texture, &resource, &how, nullptr);  // error bad-texture: can filter only
}
CASE(a_call_that_is_not_simulated) {
    cudaGraphClone(nullptr, nullptr);  // error unsupported: `cudaGraphClone` is not simulated
    abort();
}
CASE(a_crash) {
    printf("before\n");
    *(volatile int *)16 = 0;  // error crash: it touches the address 0x10
}

int main(int, char **argv) {
    cudaMalloc(&d_x, sizeof host);
    cudaMalloc(&d_y, sizeof host);
    cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
    int status = run_case(argv[1]);
    if (!strstr(argv[1], "use_after")) cudaFree(d_x);
    cudaFree(d_y);
    return status;
}
