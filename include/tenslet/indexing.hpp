// Writing to the places that a tensor of indices names.
#pragma once

#include <tenslet/export.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet {

/// x, with its slice `index[i]` along `axis` replaced by slice i of `source`. `index` is int32 or
/// int64 [count]. Of repeated indices the last wins. One out of range writes nothing, and is an
/// ArgumentError, from the call or from the stream's next synchronisation.
TENSLET_API Tensor index_copy(const Tensor& x, int axis, const Tensor& index, const Tensor& source);

/// The same in place. It gives x.
TENSLET_API Tensor index_copy_(const Tensor& x, int axis, const Tensor& index,
                               const Tensor& source);

}  // namespace tenslet
