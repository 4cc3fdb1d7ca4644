// Building kernels ahead of the sizes that need them.
#pragma once

#include <cstdint>
#include <functional>

#include <tenslet/export.hpp>

namespace tenslet {

/// Builds, on all cores, every kernel that `function(size)` launches for the sizes from `first` to
/// `last`, both included, so that no such call waits for a compiler later. Which kernel a size gets
/// is not changed by it, so neither are any results.
///
/// Nothing runs, and the tensors that operations make take no memory: `function` is traced once for
/// each size, in no set order, and may do what a compiled function may. Its own operations get the
/// kernels of eager calls, and compiled functions that it calls get their fused ones. Those see
/// modes and gradients as they were before the warm-up, and may close only over real tensors.
///
/// Throws ArgumentError for a range that is empty or has over a million sizes, UnsupportedError
/// inside a compiled function, and whatever `function` throws.
TENSLET_API void warm_up(std::int64_t first, std::int64_t last,
                         const std::function<void(std::int64_t size)>& function);

}  // namespace tenslet
