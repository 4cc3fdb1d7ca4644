#pragma once

#include <tenslet/device.hpp>
#include <tenslet/dtype.hpp>

#include "command.hpp"

namespace tenslet::cli {

/// Of a command that runs an encoder: the dtype named, or else float16 where the kernels use tensor
/// cores, which they do on CUDA from sm_80, and float32 elsewhere.
inline DType inference_dtype(const SharedOptions& shared) {
  const Device device = shared.device();
  const bool has_tensor_cores =
      device.kind() == DeviceKind::cuda && describe(device).architecture != "sm_75";
  return shared.dtype(has_tensor_cores ? float16 : float32);
}

}  // namespace tenslet::cli
