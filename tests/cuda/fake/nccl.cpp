#include "cuda/fake/nccl.hpp"

#include <atomic>

#include "cuda/fake/control.hpp"

namespace {

constexpr int remote_error = 6;

struct Ranks {
  std::size_t size = 0;
  std::size_t rank = 0;
  std::atomic<int> error = 0;
  std::atomic<bool> is_aborted = false;
};

constinit Ranks world;

std::size_t bytes_of(std::size_t count, int type) {
  return count * (type == 1 ? 1 : type == 4 ? 8 : 4);
}

int enqueue(const char* name, const void* buffer, std::size_t bytes, CUstream stream) {
  const CUresult result =
      fake_cuda::launch_foreign(name, reinterpret_cast<CUdeviceptr>(buffer), bytes, stream);
  return result == CUDA_SUCCESS ? 0 : 1;
}

/// NCCL works in place only where the part is the rank's own of the whole.
int enqueue_rows(const char* name, const void* whole, const void* part, std::size_t bytes,
                 CUstream stream) {
  if (part != static_cast<const char*>(whole) + world.rank * bytes) return 4;
  return enqueue(name, whole, world.size * bytes, stream);
}

}  // namespace

extern "C" {

int ncclGetUniqueId(fake_nccl::UniqueId* id) {
  id->bytes.fill('n');
  return 0;
}

int ncclCommInitRank(void** ranks, int size, fake_nccl::UniqueId id, int rank) {
  world.size = size;
  world.rank = rank;
  *ranks = &world;
  return id.bytes.back() == 'n' ? 0 : 4;
}

int ncclCommAbort(void* /*ranks*/) {
  world.is_aborted = true;
  world.is_aborted.notify_all();
  return 0;
}

int ncclCommGetAsyncError(void* /*ranks*/, int* error) {
  *error = world.error;
  return 0;
}

const char* ncclGetErrorString(int result) {
  return result == remote_error ? "a peer has exited" : "invalid argument";
}

const char* ncclGetLastError(void* /*ranks*/) { return ""; }

int ncclAllReduce(const void* /*from*/, void* to, std::size_t count, int type, int /*op*/,
                  void* /*ranks*/, CUstream stream) {
  if (count == fake_nccl::failing_count) {
    world.error = remote_error;
    world.is_aborted.wait(false);
  }
  return enqueue(__func__, to, bytes_of(count, type), stream);
}

int ncclReduceScatter(const void* from, void* to, std::size_t count, int type, int /*op*/,
                      void* /*ranks*/, CUstream stream) {
  return enqueue_rows(__func__, from, to, bytes_of(count, type), stream);
}

int ncclAllGather(const void* from, void* to, std::size_t count, int type, void* /*ranks*/,
                  CUstream stream) {
  return enqueue_rows(__func__, to, from, bytes_of(count, type), stream);
}

int ncclBroadcast(const void* /*from*/, void* to, std::size_t count, int type, int /*root*/,
                  void* /*ranks*/, CUstream stream) {
  return enqueue(__func__, to, bytes_of(count, type), stream);
}
}
