// With `other.cpp`: a program of two files, and the ways in which a program can end or fail to.
#include <cuda_profiler_api.h>
#include <unistd.h>

#include "cases.h"

int twice(int);
void release(int *);

__global__ void spin(volatile int *x) { for (int i = 0;; i++) *x = i; }
__global__ void answer(int *x) { *x = ANSWER; }

static int argc;
static char **argv;

CASE(talks) {
    int *d, value, read;
    cudaMalloc(&d, 4);
    answer<<<1, 1>>>(d);
    cudaMemcpy(&value, d, 4, cudaMemcpyDeviceToHost);
    printf("%d %s %s \033[1m %d\n", twice(value), argv[2], __FILE__, scanf("%d", &read) == 1 ? read : -1);
    fputs("to stderr\n", stderr);
    release(d);
    if (argc > 3) release(d);
    exit(7);
}
CASE(hangs_with_a_child) {
    int child = fork();
    if (child) printf("%d %d\n", getpid(), child);
    for (;;) pause();
}
CASE(hangs_in_a_kernel) {
    int *d;
    cudaMalloc(&d, 4);
    printf("%d\n", getpid());
    spin<<<1, 1>>>(d);
}
CASE(leaves_a_child) {
    int child = fork();
    if (child) printf("%d\n", child), exit(0);
    for (;;) pause();
}
CASE(has_a_stream_for_each_thread) {
    int *d;
    cudaProfilerStart(), cudaMalloc(&d, 4);
#pragma omp parallel num_threads(2)
    answer<<<1, 1>>>(d);
    cudaFree(d);
}
CASE(floods) {
    for (int i = 0; i < 300000; i++) puts("0123456789");
}
CASE(counts_devices) {
    int count = 0;
    printf("%s\n", cudaGetErrorName(cudaGetDeviceCount(&count)));
}

int main(int count, char **words) { return argc = count, argv = words, run_case(argv[1]); }
