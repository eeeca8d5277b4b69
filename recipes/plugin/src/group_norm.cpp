#include "group_norm.h"

#include <demo/runtime.h>

#include <cmath>

#ifndef DEMO_WITH_CUDA
const char* groupNormOnGpu(const GroupNormJob&) { return "this build has no CUDA path"; }
#endif

namespace {

void groupNormOnCpu(const GroupNormJob& job) {
    for (std::size_t row = 0; row < job.rows; ++row) {
        const std::size_t start = row * job.row_size, end = start + job.row_size;
        double sum = 0, squares = 0;
        for (std::size_t i = start; i < end; ++i) sum += job.values[i];
        const double mean = sum / job.row_size;
        for (std::size_t i = start; i < end; ++i) squares += std::pow(job.values[i] - mean, 2);
        const double deviation = std::sqrt(squares / job.row_size + job.epsilon);
        for (std::size_t i = start; i < end; ++i) {
            const std::size_t channel = i / job.channel_size % job.channels;
            const auto normal = static_cast<float>((job.values[i] - mean) / deviation);
            job.values[i] = normal * (job.weight ? job.weight[channel] : 1.0f) +
                            (job.bias ? job.bias[channel] : 0.0f);
        }
    }
}

float scalar(const demo::Node& node, const char* name, float fallback) {
    std::size_t count;
    const float* values = node.attribute(name, count);
    return count ? *values : fallback;
}

// Sets `values` to the attribute, or to null without one. False if it has the wrong length.
bool perChannel(const demo::Node& node, const char* name, std::size_t channels,
                const float*& values) {
    std::size_t count;
    const float* found = node.attribute(name, count);
    values = count ? found : nullptr;
    return count == 0 || count == channels;
}

struct GroupNorm final : demo::Operator {
    const char* run(const demo::Node& node, demo::Tensor& tensor,
                    demo::Device& used) const noexcept override {
        if (tensor.rank < 2 || tensor.size == 0) return "it needs a shape (N, C, ...) and values";
        const std::size_t samples = tensor.shape[0], channels = tensor.shape[1];
        const float groups = scalar(node, "groups", 1);
        if (!(groups >= 1) || groups != std::floor(groups) || std::fmod(channels, groups) != 0) {
            return "`groups` must divide the number of channels";
        }
        GroupNormJob job{tensor.values};
        job.rows = samples * static_cast<std::size_t>(groups);
        job.row_size = tensor.size / job.rows;
        job.channels = channels;
        job.channel_size = tensor.size / samples / channels;
        job.epsilon = scalar(node, "epsilon", 1e-5f);
        if (!perChannel(node, "weight", channels, job.weight) ||
            !perChannel(node, "bias", channels, job.bias)) {
            return "`weight` and `bias` need one value for each channel";
        }
        if (node.device() == demo::Device::cuda) {
            used = demo::Device::cuda;
            return groupNormOnGpu(job);
        }
        used = demo::Device::cpu;
        groupNormOnCpu(job);
        return nullptr;
    }
};

const demo::Registrar<GroupNorm> registrar("GroupNorm");

}  // namespace
