// Compiled for its debug information, which tells ptxlab the layouts and numbers of this release of CUDA.
#include <cuda_runtime_api.h>

struct Described {
    cudaDeviceProp properties;
    cudaFuncAttributes function;
    cudaPointerAttributes pointer;
    cudaMemcpy3DParms copy;
    cudaLaunchConfig_t launch;
    cudaLaunchAttribute launch_attribute;
    cudaKernelNodeParams kernel_node;
    cudaMemsetParams fill_node;
    cudaResourceDesc resource;
    cudaTextureDesc texture;
    cudaError error;
    cudaDeviceAttr device_attribute;
    cudaFuncAttribute function_attribute;
    cudaLimit limit;
    enum Version { runtime = CUDART_VERSION } version;
} ptxlab_described;
