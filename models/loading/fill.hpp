// Giving a module its weights: whether they fit, reading them ahead, and uploading them.
#pragma once

#include <tenslet/models/model.hpp>

#include "loading/loader.hpp"

namespace tenslet::models {

/// Each tensor keeps the dtype that it has. A linear layer's weight and the table's token embedding
/// stay quantized if they are stored so, or become so if the options ask. The dtype int8 asks for
/// that embedding and for the blocks' layers, and leaves a head as it is. Throws OutOfMemoryError
/// before it reads anything if the device has no room.
void fill(nn::Module module, const Loader& loader, const LoadOptions& options);

/// The linear layers of the network's blocks become FP8, and the rest bfloat16 on CUDA and float32
/// elsewhere.
void fill_in_fp8(nn::Module network, const Loader& loader, const LoadOptions& options);

}  // namespace tenslet::models
