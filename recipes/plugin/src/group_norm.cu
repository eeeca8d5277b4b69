#include <cuda_runtime.h>

#include "group_norm.h"

namespace {

constexpr unsigned kThreads = 256;

// The sum of every thread's `value`, for every thread.
__device__ float blockSum(float value) {
    __shared__ float sums[kThreads];
    sums[threadIdx.x] = value;
    __syncthreads();
    for (unsigned step = kThreads / 2; step > 0; step /= 2) {
        if (threadIdx.x < step) sums[threadIdx.x] += sums[threadIdx.x + step];
        __syncthreads();
    }
    const float total = sums[0];
    __syncthreads();
    return total;
}

// One block for each row.
__global__ void groupNormKernel(GroupNormJob job) {
    const std::size_t start = blockIdx.x * job.row_size, end = start + job.row_size;
    float sum = 0, squares = 0;
    for (std::size_t i = start + threadIdx.x; i < end; i += kThreads) sum += job.values[i];
    const float mean = blockSum(sum) / job.row_size;
    for (std::size_t i = start + threadIdx.x; i < end; i += kThreads) {
        squares += (job.values[i] - mean) * (job.values[i] - mean);
    }
    const float scale = rsqrtf(blockSum(squares) / job.row_size + job.epsilon);
    for (std::size_t i = start + threadIdx.x; i < end; i += kThreads) {
        const std::size_t channel = i / job.channel_size % job.channels;
        job.values[i] = (job.values[i] - mean) * scale * (job.weight ? job.weight[channel] : 1.0f) +
                        (job.bias ? job.bias[channel] : 0.0f);
    }
}

// A copy in the GPU's memory; null for a null array. It does nothing once `status` is an error.
struct DeviceArray {
    DeviceArray(const float* host, std::size_t count, cudaError_t& status) {
        if (!host || status != cudaSuccess) return;
        status = cudaMalloc(&values, count * sizeof(float));
        if (status != cudaSuccess) return;
        status = cudaMemcpy(values, host, count * sizeof(float), cudaMemcpyHostToDevice);
    }
    DeviceArray(const DeviceArray&) = delete;
    ~DeviceArray() { cudaFree(values); }

    float* values = nullptr;
};

}  // namespace

const char* groupNormOnGpu(const GroupNormJob& job) {
    const std::size_t size = job.rows * job.row_size;
    cudaError_t status = cudaSuccess;
    const DeviceArray values(job.values, size, status);
    const DeviceArray weight(job.weight, job.channels, status);
    const DeviceArray bias(job.bias, job.channels, status);
    if (status == cudaSuccess) {
        GroupNormJob copy = job;
        copy.values = values.values;
        copy.weight = weight.values;
        copy.bias = bias.values;
        groupNormKernel<<<static_cast<unsigned>(job.rows), kThreads>>>(copy);
        // "No kernel image is available" shows only here.
        status = cudaGetLastError();
    }
    if (status == cudaSuccess) {
        status = cudaMemcpy(job.values, values.values, size * sizeof(float), cudaMemcpyDeviceToHost);
    }
    return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
