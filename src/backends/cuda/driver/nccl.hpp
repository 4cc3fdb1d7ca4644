// The part of NCCL's binary interface that Tenslet calls, so that building needs no NCCL.
#pragma once

#include <cuda.h>

#include <array>
#include <cstddef>

#include "runtime/library.hpp"

namespace tenslet::cuda {

struct Nccl {
  using Ranks = void*;
  /// Zero is success.
  using Result = int;

  struct UniqueId {
    std::array<char, 128> bytes;
  };

  enum class Type : int { uint8 = 1, int32 = 2, int64 = 4, float32 = 7 };
  enum class Op : int { sum = 0 };

  static constexpr const char* name = "libnccl.so.2";

  runtime::Library library;

  Result (*make_id)(UniqueId*) = library.symbol("ncclGetUniqueId");
  Result (*init)(Ranks*, int, UniqueId, int) = library.symbol("ncclCommInitRank");
  Result (*abort)(Ranks) = library.symbol("ncclCommAbort");
  Result (*asynchronous_error)(Ranks, Result*) = library.symbol("ncclCommGetAsyncError");
  const char* (*error_string)(Result) = library.symbol("ncclGetErrorString");
  const char* (*last_error)(Ranks) = library.symbol("ncclGetLastError");

  using Reduce = Result(const void*, void*, std::size_t, Type, Op, Ranks, CUstream);
  using Gather = Result(const void*, void*, std::size_t, Type, Ranks, CUstream);
  using Broadcast = Result(const void*, void*, std::size_t, Type, int, Ranks, CUstream);
  Reduce* all_reduce = library.symbol("ncclAllReduce");
  Reduce* reduce_scatter = library.symbol("ncclReduceScatter");
  Gather* all_gather = library.symbol("ncclAllGather");
  Broadcast* broadcast = library.symbol("ncclBroadcast");
};

}  // namespace tenslet::cuda
