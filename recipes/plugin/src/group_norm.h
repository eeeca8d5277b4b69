#pragma once

#include <cstddef>

// `values` holds `rows` rows, one for each group of each sample. Each is normalised by itself.
struct GroupNormJob {
    float* values;
    const float* weight;  // One for each channel, or null.
    const float* bias;    // The same.
    std::size_t rows;
    std::size_t row_size;
    std::size_t channels;
    std::size_t channel_size;
    float epsilon;
};

// Returns null, or why the GPU could not do it.
const char* groupNormOnGpu(const GroupNormJob& job);
